"""What lies behind a process's descriptors, and which of its relatives has the other end."""

import os
import re
import stat
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from stackpeek.linux.descriptor import read_file
from stackpeek.linux.process import LiveProcess
from stackpeek.linux.status import Status

if TYPE_CHECKING:
    from stackpeek.linux.sockets import Sockets

_MOST_RELATIVES = 128
_MOST_DESCRIPTORS = 2048
_MOST_HOLDERS = 3


class OpenFiles:
    def __init__(self, process: LiveProcess) -> None:
        self._process = process
        self._procfs = process.procfs

    def children(self, pid: int) -> list[Status]:
        """Empty on a kernel without CONFIG_PROC_CHILDREN."""
        found = []
        with suppress(OSError):
            for tid in os.listdir(f"{self._procfs}/{pid}/task"):
                for child in read_file(f"{self._procfs}/{pid}/task/{tid}/children").split():
                    with suppress(OSError):
                        found.append(Status(f"{self._procfs}/{int(child)}/status"))
        return found

    def watched_by(self, tid: int, epoll: int) -> list[int]:
        details = self._process.thread_file(tid, f"fdinfo/{epoll}") or b""
        return sorted(map(int, re.findall(rb"^tfd: *(\d+)", details, re.MULTILINE)))

    def describe(self, tid: int, descriptor: int) -> str | None:
        link = self._process.thread_link(tid, f"fd/{descriptor}")
        kind, _, inode = (link or "").partition(":")
        if kind == "pipe":
            access = _access(f"{self._procfs}/{self._process.pid}/task/{tid}/fd/{descriptor}")
            return "a pipe" + self._other_end(link or "", access)
        if kind == "socket":
            return self._socket(tid, descriptor, int(inode.strip("[]")))
        return inode.strip("[]") if kind == "anon_inode" else link

    @cached_property
    def _sockets(self) -> "Sockets":
        from stackpeek.linux.sockets import Sockets

        return Sockets(self._process)

    def _socket(self, tid: int, descriptor: int, inode: int) -> str:
        from stackpeek.linux.sockets import unix_peer

        protocol = self._sockets.protocol(tid, descriptor)
        if protocol.startswith(("TCP", "UDP")):
            return self._sockets.internet(tid, protocol, inode)
        if protocol != "UNIX":
            return f"a socket of protocol {protocol}" if protocol else "a socket"
        peer = unix_peer(inode)
        path = self._sockets.unix_path(tid, inode) or (peer and self._sockets.unix_path(tid, peer))
        holders = self._other_end(f"socket:[{peer}]", 0) if peer else ""
        return f"a Unix socket{f' at {path}' if path else ''}{holders}"

    def _other_end(self, link: str, own_access: int) -> str:
        ends = (end for end in self._ends.get(link, ()) if _access(end[1]) != own_access)
        holders = list(dict.fromkeys(holder for holder, _ in ends))
        more = f" and {len(holders) - _MOST_HOLDERS} more" * (len(holders) > _MOST_HOLDERS)
        return f" whose other end is in {', '.join(holders[:_MOST_HOLDERS])}{more}" * bool(holders)

    @cached_property
    def _ends(self) -> dict[str, list[tuple[str, str]]]:
        """Who has each pipe and socket, under which path. Asking every process would be slow."""
        ends: dict[str, list[tuple[str, str]]] = {}
        for status in self._relatives():
            folder = f"{self._procfs}/{status.process_id}/fd"
            is_own = status.process_id == self._process.pid
            holder = "this process" if is_own else f"process {status.process_id} ({status.name})"
            with suppress(OSError):
                for name in os.listdir(folder)[:_MOST_DESCRIPTORS]:
                    with suppress(FileNotFoundError):
                        path = f"{folder}/{name}"
                        ends.setdefault(os.readlink(path), []).append((holder, path))
        return ends

    def _relatives(self) -> list[Status]:
        """The process, its descendants, its parent and its siblings."""
        own = self._process.thread_status(self._process.pid)
        family = [own] if own else []
        for member in family:
            if len(family) < _MOST_RELATIVES:
                family += self.children(member.process_id)
        with suppress(OSError):
            parent = Status(f"{self._procfs}/{own.field('PPid') if own else 0}/status")
            siblings = self.children(parent.process_id)
            family += [parent, *(s for s in siblings if s.process_id != self._process.pid)]
        return family[:_MOST_RELATIVES]


def _access(path: str) -> int:
    """The link's own mode says whether the descriptor reads or writes."""
    with suppress(OSError):
        return os.lstat(path).st_mode & (stat.S_IRUSR | stat.S_IWUSR)
    return 0
