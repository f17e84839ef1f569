"""Where a process's sockets lead, by the tables of its network namespace."""

import _socket  # the module around it takes 5 ms to import
import os
import struct
from contextlib import closing, suppress

from stackpeek.linux.process import LiveProcess

_LISTENING, _CONNECTING = "0A", "02"
_NETLINK_SOCK_DIAG, _BY_FAMILY, _REQUEST = 4, 20, 1
_SHOW_PEER, _PEER = 4, 2
_UNIX_QUERY = struct.Struct("<IHH8xB3xIIIq")
_UNIX_ANSWER_SIZE = 32

_Table = dict[str, list[str]]


class Sockets:
    def __init__(self, process: LiveProcess, shared: dict[tuple[str, str], _Table]) -> None:
        self._process = process
        self._shared = shared
        self._tables: dict[str, _Table] = {}

    def protocol(self, tid: int, descriptor: int) -> str:
        """Such as "TCP", "UDPv6" or "UNIX". It spares reading every table, which is slow."""
        path = f"{self._process.procfs}/{self._process.pid}/task/{tid}/fd/{descriptor}"
        with suppress(OSError):
            return os.getxattr(path, "system.sockprotoname").rstrip(b"\0").decode().split("-")[0]
        return ""

    def _row(self, tid: int, table: str, inode: int) -> list[str] | None:
        # The kernel takes milliseconds for even a short table, and the ranks of a job share one.
        network = self._process.thread_link(tid, "ns/net")
        if network and (row := self._shared.get((network, table), {}).get(str(inode))):
            return row
        if table not in self._tables:
            text = os.fsdecode(self._process.thread_file(tid, f"net/{table}") or b"")
            column = 6 if table == "unix" else 9
            rows = (line.split(None, column + 1) for line in text.split("\n")[1:])
            self._tables[table] = {row[column]: row for row in rows if len(row) > column}
            self._shared[network or "", table] = self._tables[table]
        return self._tables[table].get(str(inode))

    def internet(self, tid: int, protocol: str, inode: int) -> str:
        name = protocol.removesuffix("v6")
        row = self._row(tid, protocol.lower().replace("v", ""), inode)
        if row is None:
            return f"a {name} socket"
        local, remote, state = _endpoint(row[1]), _endpoint(row[2]), row[3]
        if remote.endswith(":0"):
            return f"a {name} socket {'listening' if state == _LISTENING else 'bound'} at {local}"
        return (
            f"a {name} socket {'connecting' if state == _CONNECTING else 'connected'} to {remote}"
        )

    def unix_path(self, tid: int, inode: int) -> str | None:
        row = self._row(tid, "unix", inode)
        return row[7] if row and len(row) > 7 else None


def _endpoint(text: str) -> str:
    """The kernel prints an address as words in the processor's own byte order."""
    digits, _, port = text.partition(":")
    address = b"".join(bytes.fromhex(digits[at : at + 8])[::-1] for at in range(0, len(digits), 8))
    if len(address) == 4:
        return f"{_socket.inet_ntoa(address)}:{int(port, 16)}"
    return f"[{_socket.inet_ntop(_socket.AF_INET6, address)}]:{int(port, 16)}"


def unix_peer(inode: int) -> int | None:
    """The inode of the other end. The kernel tells it only inside our own network namespace."""
    fields = (_BY_FAMILY, _REQUEST, _socket.AF_UNIX, 0xFFFFFFFF, inode, _SHOW_PEER, -1)
    with (
        suppress(OSError, struct.error),
        closing(_socket.socket(_socket.AF_NETLINK, _socket.SOCK_RAW, _NETLINK_SOCK_DIAG)) as link,
    ):
        link.send(_UNIX_QUERY.pack(_UNIX_QUERY.size, *fields))
        answer = link.recv(4096, _socket.MSG_DONTWAIT)
        _, kind, peer = struct.unpack_from("<HHI", answer, _UNIX_ANSWER_SIZE)
        return peer if answer[4] == _BY_FAMILY and kind == _PEER else None
    return None
