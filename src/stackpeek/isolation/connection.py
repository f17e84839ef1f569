"""The connection over which a worker and its parent exchange pickled messages."""

# The pure-Python modules around these two take several milliseconds to import.
import _pickle
import _socket
import fcntl
import os
import select
from contextlib import suppress
from typing import Any

from stackpeek.linux.descriptor import Descriptor

_HEADER_SIZE = 8
_MAX_POLL_SECONDS = 1_000_000


def move_above_stdio(fd: int) -> int:
    """Renumber a new descriptor, which may have taken the number of a closed standard stream."""
    with Descriptor(fd):
        return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)


class Connection:
    """One end of a Unix socket pair. Unlike a pipe, it never raises SIGPIPE in the caller."""

    def __init__(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self.fd = fd
        self._chunks: list[bytes] = []  # the part of the next message that has been read
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, fd)
        self._socket.setblocking(True)  # the program may have called socket.setdefaulttimeout

    @classmethod
    def pair(cls) -> tuple["Connection", "Connection"]:
        first, second = (move_above_stdio(end.detach()) for end in _socket.socketpair())
        return cls(first), cls(second)

    def send(self, message: object) -> bool:
        """Send one message. Return False if the peer has gone, which `receive` reports too."""
        data = _pickle.dumps(message)
        with suppress(ConnectionError):
            header = len(data).to_bytes(_HEADER_SIZE, "little")
            self._socket.sendall(header + data, _socket.MSG_NOSIGNAL)
            return True
        return False

    def poll(self, seconds: float) -> bool:
        """Wait until a message has arrived or the peer has gone. Return False on a time-out."""
        poller = select.poll()
        poller.register(self.fd, select.POLLIN)
        return bool(poller.poll(1000 * min(max(seconds, 0), _MAX_POLL_SECONDS)))

    def receive(self) -> Any:
        """Return the next message, or raise EOFError if the peer has gone."""
        self._fill(_HEADER_SIZE)
        size = int.from_bytes(b"".join(self._chunks)[:_HEADER_SIZE], "little")
        self._fill(_HEADER_SIZE + size)
        chunks, self._chunks = self._chunks, []
        return _pickle.loads(memoryview(b"".join(chunks))[_HEADER_SIZE:])

    def _fill(self, size: int) -> None:
        """Receive until `_chunks` holds `size` bytes. A KeyboardInterrupt loses none of them."""
        while (missing := size - sum(map(len, self._chunks))) > 0:
            try:
                # Unlike append(recv()), this stores the bytes before a signal handler can run.
                self._chunks.extend(map(self._socket.recv, [missing], [_socket.MSG_WAITALL]))
            except ConnectionError:
                raise EOFError from None
            if not self._chunks[-1]:
                raise EOFError

    def detach(self) -> None:
        """Give up the descriptor without closing it."""
        self._socket.detach()

    def close(self) -> None:
        self._socket.close()

    def __del__(self) -> None:
        self.close()
