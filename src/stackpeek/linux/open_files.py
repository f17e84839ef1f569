"""What lies behind a process's descriptors, and which of its relatives has the other end."""

import os
import re
import stat
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from stackpeek.linux.descriptor import read_file
from stackpeek.linux.namespaces import process_ids, procfs_is_ours
from stackpeek.linux.process import LiveProcess
from stackpeek.linux.status import Status

if TYPE_CHECKING:
    from stackpeek.linux.sockets import Sockets

_MOST_RELATIVES = 128
_MOST_DESCRIPTORS = 2048
_MOST_HOLDERS = 3

_Ends = dict[str, list[tuple[str, str]]]
"""Who has each pipe and socket, and under which path."""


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
            other = self._other_end(link or "", access)
            return "a pipe" + (other or " whose other end is not with a relative or in its session")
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
        holders = _holders(self._ends, link, own_access)
        holders = holders or _holders(self._ends_in_session, link, own_access)
        more = f" and {len(holders) - _MOST_HOLDERS} more" * (len(holders) > _MOST_HOLDERS)
        return f" whose other end is in {', '.join(holders[:_MOST_HOLDERS])}{more}" * bool(holders)

    @cached_property
    def _ends(self) -> _Ends:
        return self._ends_of(self._relatives())

    @cached_property
    def _ends_in_session(self) -> _Ends:
        """An orphan is no relative any more. Asking every process would be slow."""
        members = []
        with suppress(OSError):
            session = os.getsid(self._process.pid) if procfs_is_ours(self._procfs) else 0
            for pid in process_ids(self._procfs) if session else ():
                with suppress(OSError):
                    if os.getsid(pid) == session:
                        members.append(Status(f"{self._procfs}/{pid}/status"))
        return self._ends_of(members[:_MOST_RELATIVES])

    def _ends_of(self, processes: list[Status]) -> _Ends:
        ends: _Ends = {}
        for status in processes:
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
            parent = Status(f"{self._procfs}/{own.parent_id if own else 0}/status")
            siblings = self.children(parent.process_id)
            family += [parent, *(s for s in siblings if s.process_id != self._process.pid)]
        return family[:_MOST_RELATIVES]


def _holders(ends: _Ends, link: str, own_access: int) -> list[str]:
    return list(
        dict.fromkeys(who for who, path in ends.get(link, ()) if _access(path) != own_access)
    )


def _access(path: str) -> int:
    """The link's own mode says whether the descriptor reads or writes."""
    with suppress(OSError):
        return os.lstat(path).st_mode & (stat.S_IRUSR | stat.S_IWUSR)
    return 0
