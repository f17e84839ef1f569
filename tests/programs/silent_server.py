"""Accepts connections on loopback and never answers. A line of input gets their count."""

import socket
import sys
import threading

server = socket.create_server(("127.0.0.1", 0))
accepted = []
threading.Thread(
    target=lambda: [accepted.append(each) for each in iter(server.accept, None)], daemon=True
).start()
print("ready", server.getsockname()[1], flush=True)
for _ in sys.stdin:
    print(len(accepted), flush=True)
