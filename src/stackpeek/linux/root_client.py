"""Open files under a container's root if only its user namespace can read them, as with Enroot.

A process cannot leave a user namespace again, so a child joins it instead: see `root_server`.
"""

import errno
import os
import socket
import subprocess
import sys
import threading
import weakref
from contextlib import suppress

from stackpeek.linux import root_server
from stackpeek.linux.descriptor import Descriptor, open_path
from stackpeek.linux.root import CopiedFile
from stackpeek.linux.status import Status

_REPLY_TIMEOUT = 60
_SERVER_MAIN = (
    "import sys; sys.path.append(sys.argv[1]); from stackpeek.linux import root_server; "
    "root_server.serve(*map(int, sys.argv[2:]))"
)
_clients: "weakref.WeakValueDictionary[object, RootClient]" = weakref.WeakValueDictionary()


class RootClient:
    """Gets file copies from a `root_server` child that has joined a container's user namespace.

    The child ends when this object is garbage collected.
    """

    def __init__(self, root: Descriptor, namespace: Descriptor, gid: int) -> None:
        if not os.path.basename(sys.executable or "").startswith("python"):
            raise PermissionError  # Python is embedded in some other program
        self._lock = threading.Lock()
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._channel.settimeout(_REPLY_TIMEOUT)
        packages = os.path.abspath(f"{root_server.__file__}/../../..")
        with theirs:
            theirs.settimeout(None)
            numbers = (theirs.fileno(), root.fd, namespace.fd)
            arguments = map(str, (packages, *numbers, gid))
            server = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _SERVER_MAIN, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=numbers,
                cwd="/",
                env={key: value for key, value in os.environ.items() if key == "LD_LIBRARY_PATH"},
                start_new_session=True,
            )
        weakref.finalize(self, _stop, self._channel, server, os.getpid())

    def open(self, path: str) -> CopiedFile:
        """Return a copy of a regular file, or raise OSError as `Root.open` does."""
        with self._lock:
            try:
                self._channel.send(os.fsencode(f"/{path}"), socket.MSG_NOSIGNAL)
                reply, numbers, _, _ = socket.recv_fds(self._channel, root_server.REPLY.size, 1)
            except BaseException as error:
                self._channel.close()  # a late reply would be taken for the next file's
                if not isinstance(error, OSError):
                    raise
                reply, numbers = b"", []
        if len(reply) != root_server.REPLY.size:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        code, device, inode = root_server.REPLY.unpack(reply)
        if not numbers:
            raise OSError(code or errno.EMFILE, os.strerror(code or errno.EMFILE))
        with Descriptor(numbers[0]) as shared:  # opened again, to have its own file position
            return CopiedFile(os.open(f"/proc/self/fd/{shared.fd}", os.O_RDONLY), device, inode)


def connect(root: Descriptor, identity: object, process: Descriptor) -> RootClient:
    """Return a client for the root of `process`, its directory in /proc, or raise OSError.

    The processes of one container, whose roots have the same `identity`, share a client.
    """
    key = (os.getpid(), identity)
    if (client := _clients.get(key)) is None:
        gid = Status("status", process).numbers("Gid")[0]
        with open_path("ns/user", relative_to=process) as namespace:
            client = _clients[key] = RootClient(root, namespace, gid)
    return client


def _stop(channel: socket.socket, server: "subprocess.Popen[bytes]", parent: int) -> None:
    channel.close()
    if os.getpid() == parent:
        server.kill()
        with suppress(subprocess.TimeoutExpired):  # it may be blocked in a hung file system
            server.wait(1)
