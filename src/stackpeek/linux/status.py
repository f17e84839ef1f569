"""The fields of /proc/PID/status, for a process or one of its threads."""

import os

from stackpeek.linux.descriptor import Descriptor, read_file


class Status:
    def __init__(self, path: str, under: Descriptor | None = None) -> None:
        # The kernel escapes newlines in the name, so a thread cannot forge a field.
        self._text = "\n" + os.fsdecode(read_file(path, under))

    def field(self, key: str) -> str:
        """A field's text, or "" on a kernel without it."""
        return self._text.partition(f"\n{key}:\t")[2].partition("\n")[0]

    def numbers(self, key: str) -> list[int]:
        return [int(word) for word in self.field(key).split()]

    @property
    def name(self) -> str:
        parts = self.field("Name").split("\\\\")
        return "\\".join(part.replace("\\n", "\n") for part in parts)

    @property
    def state(self) -> str:
        return self.field("State")[:1]

    @property
    def has_exited(self) -> bool:
        return self.state in "ZX"

    @property
    def ids(self) -> list[int]:
        """The thread's id in each PID namespace, from that of /proc to its own."""
        return self.numbers("NSpid") or self.numbers("Pid")

    @property
    def process_id(self) -> int:
        return int(self.field("Tgid"))

    @property
    def parent_id(self) -> int:
        """Zero where the parent is outside the PID namespace of /proc."""
        return int(self.field("PPid"))

    @property
    def tracer(self) -> int:
        return int(self.field("TracerPid") or 0)

    @property
    def switches(self) -> tuple[str, str]:
        """Changes whenever the thread leaves a CPU."""
        return self.field("voluntary_ctxt_switches"), self.field("nonvoluntary_ctxt_switches")
