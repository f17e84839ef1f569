"""Parse /proc/PID/status and /proc/PID/stat."""

import os

from stackpeek.linux.descriptor import Descriptor, read_file


def parse_stat(content: bytes) -> list[bytes]:
    """Return the fields of /proc/PID/stat, indexed by their numbers in proc(5).

    The PID and the name, which may contain spaces and parentheses, are left empty.
    """
    return [b"", b"", b"", *content.rpartition(b")")[2].split()]


class Status:
    """The status file of a process or thread, read once when this object is created."""

    def __init__(self, path: str, relative_to: Descriptor | None = None) -> None:
        # The kernel escapes newlines in the name, so a thread cannot forge a field.
        self._text = "\n" + os.fsdecode(read_file(path, relative_to)) + "\n"

    def field(self, key: str) -> str:
        """Return the text of a field, or "" if the file has no such field."""
        if (start := self._text.find(label := f"\n{key}:\t")) < 0:
            return ""
        return self._text[start + len(label) : self._text.find("\n", start + 1)]

    def numbers(self, key: str) -> list[int]:
        """Return the integers in a field, such as the four of Uid."""
        return [int(value) for value in self.field(key).split()]

    @property
    def name(self) -> str:
        """The thread's name (comm), with the kernel's escaping undone."""
        parts = self.field("Name").split("\\\\")
        return "\\".join(part.replace("\\n", "\n") for part in parts)

    @property
    def state(self) -> str:
        """The one-letter state, such as R, S, D or Z."""
        return self.field("State")[:1]

    @property
    def has_exited(self) -> bool:
        return self.state in "ZX"

    @property
    def ids(self) -> list[int]:
        """The thread's id in each PID namespace, from the namespace of /proc inward to its own."""
        return self.numbers("NSpid") or self.numbers("Pid")

    @property
    def process_id(self) -> int:
        return int(self.field("Tgid"))

    @property
    def parent_id(self) -> int:
        """The parent's PID, or 0 if the parent is outside the PID namespace of /proc."""
        return int(self.field("PPid"))

    @property
    def tracer(self) -> int:
        """The id of the thread that traces this one, or 0."""
        return int(self.field("TracerPid") or 0)

    @property
    def switches(self) -> tuple[str, str]:
        """The context switch counts, which change whenever the thread leaves a CPU."""
        return self.field("voluntary_ctxt_switches"), self.field("nonvoluntary_ctxt_switches")
