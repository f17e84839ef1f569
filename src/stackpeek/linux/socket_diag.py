"""Ask the kernel's sock_diag interface for a Unix socket's peer, and a TCP socket's activity."""

import _socket  # importing `socket` itself takes 5 ms
import os
import struct
from contextlib import closing, suppress
from typing import NamedTuple

from stackpeek.linux.descriptor import Descriptor

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_UDIAG_SHOW_PEER, _UNIX_DIAG_PEER, _INET_DIAG_INFO = 4, 2, 2
_ALL_STATES, _NO_COOKIE, _CLONE_NEWNET = 0xFFFFFFFF, -1, 0x40000000
_HEADER = struct.Struct("<IHH8x")  # nlmsghdr
_UNIX_REQUEST = struct.Struct("<B3xIIIq")  # unix_diag_req
_INET_REQUEST = struct.Struct("<BBBxI2s2s16s16s4xq")  # inet_diag_req_v2
_UNIX_REPLY_SIZE, _INET_REPLY_SIZE = 16, 72  # the attributes follow
_TCP_INFO = struct.Struct("<44xI4xI64xQQ")  # last_data_sent and _recv, bytes_acked and _received

Endpoint = tuple[bytes, int]
"""An IPv4 or IPv6 address in network byte order, and a port."""


class TcpActivity(NamedTuple):
    """When a connection last sent and received data, in milliseconds before now."""

    since_sent: int
    since_received: int
    bytes_acknowledged: int
    """This counts the SYN as one byte."""
    bytes_received: int

    @property
    def has_sent_last(self) -> bool:
        if not self.bytes_received:
            return self.bytes_acknowledged > 1
        return self.since_sent < self.since_received


def unix_peer_inode(namespace: Descriptor | None, inode: int) -> int | None:
    """Return the inode number of a Unix socket's other end.

    `namespace` is the socket's network namespace, or None if that is ours.
    """
    request = _UNIX_REQUEST.pack(_socket.AF_UNIX, _ALL_STATES, inode, _UDIAG_SHOW_PEER, _NO_COOKIE)
    peer = _query(namespace, request, _UNIX_REPLY_SIZE, _UNIX_DIAG_PEER)
    return int.from_bytes(peer, "little") or None


def tcp_activity(
    namespace: Descriptor | None, local: Endpoint, remote: Endpoint
) -> TcpActivity | None:
    """Return the activity of a TCP connection, or None if the kernel does not tell."""
    family = _socket.AF_INET if len(local[0]) == 4 else _socket.AF_INET6
    kind = (family, _socket.IPPROTO_TCP, 1 << (_INET_DIAG_INFO - 1), _ALL_STATES)
    ports = (port.to_bytes(2, "big") for _, port in (local, remote))
    request = _INET_REQUEST.pack(*kind, *ports, local[0], remote[0], _NO_COOKIE)
    info = _query(namespace, request, _INET_REPLY_SIZE, _INET_DIAG_INFO)
    return TcpActivity(*_TCP_INFO.unpack_from(info)) if len(info) >= _TCP_INFO.size else None


def _query(namespace: Descriptor | None, request: bytes, reply_size: int, wanted: int) -> bytes:
    """Send one request, and return the wanted attribute of the reply, or b""."""
    with suppress(OSError, struct.error), closing(_open_socket(namespace)) as diag:
        size = _HEADER.size + len(request)
        diag.send(_HEADER.pack(size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST) + request)
        reply = diag.recv(8192, _socket.MSG_DONTWAIT)
        offset = _HEADER.size + reply_size
        while _HEADER.unpack_from(reply)[1] == _SOCK_DIAG_BY_FAMILY:
            length, kind = struct.unpack_from("<HH", reply, offset)
            if kind == wanted:
                return reply[offset + 4 : offset + length]
            offset += max(4, (length + 3) & ~3)
    return b""


def _open_socket(namespace: Descriptor | None) -> _socket.socket:
    """Open a sock_diag socket. It answers for the network namespace in which it was opened."""
    arguments = _socket.AF_NETLINK, _socket.SOCK_RAW, _NETLINK_SOCK_DIAG
    if namespace is None:
        return _socket.socket(*arguments)
    from concurrent.futures import ThreadPoolExecutor

    from stackpeek.linux import raw_syscalls

    def open_inside() -> _socket.socket:
        raw_syscalls.call("setns", namespace.fd, _CLONE_NEWNET)  # needs CAP_SYS_ADMIN
        return _socket.socket(*arguments)

    try:
        with ThreadPoolExecutor(1) as thread:  # only this thread enters the namespace
            return thread.submit(open_inside).result()
    except RuntimeError as error:  # no thread can be started
        raise OSError(error) from None


def is_our_namespace(link: str | None) -> bool:
    """Return whether the target of a /proc/PID/ns/net link is stackpeek's own network namespace."""
    with suppress(OSError):
        return link == os.readlink("/proc/thread-self/ns/net")
    return True
