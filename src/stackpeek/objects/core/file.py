"""A core file, of which only what is asked for is read."""

import os
from bisect import bisect_right

from stackpeek.errors import BadFileError, UnsupportedError
from stackpeek.linux.architecture import BY_ELF_MACHINE
from stackpeek.objects.core.notes import Notes
from stackpeek.objects.elf.headers import ET_CORE, PT_NOTE, Elf, NotElfError, Segment
from stackpeek.objects.object_file import open_named

_COMPRESSED = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ": "xz"}
_LARGEST_READ = 1 << 30
_WHERE_TO = "Give the path of a core file; /proc/sys/kernel/core_pattern says where those go."
_WHERE_FROM = "Give one from the kernel or from gcore; `coredumpctl dump` extracts systemd's."


class CoreFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self._file = open_named(path, _WHERE_TO)
        self.written = os.fstat(self._file.number).st_mtime
        start = os.pread(self._file.number, 8, 0)
        if method := next((m for magic, m in _COMPRESSED.items() if start.startswith(magic)), None):
            from stackpeek.objects.core.compressed import inflate

            self._file = inflate(self._file, path, method)
        self.size = os.fstat(self._file.number).st_size
        elf = self._read_headers()
        self.architecture = BY_ELF_MACHINE[elf.machine]
        self.segments = sorted(elf.loads, key=lambda segment: segment.address)
        self._starts = [segment.address for segment in self.segments]
        self.whole_size = max((s.offset + s.file_size for s in elf.segments), default=0)
        self.notes = self._read_notes([s for s in elf.segments if s.type == PT_NOTE][:16])
        if not self.notes.threads:
            raise BadFileError(
                f"{path} is cut short, and has lost the list of its threads. Make it again, with "
                "`ulimit -c unlimited` and room on the disk."
                if self.is_cut_short
                else f"{path} describes no thread. {_WHERE_FROM}"
            )

    @property
    def is_cut_short(self) -> bool:
        return self.size < self.whole_size

    def _read_headers(self) -> Elf:
        try:
            elf = Elf(lambda offset, size: memoryview(self._at(offset, size)), has_sections=False)
        except NotElfError:
            raise BadFileError(f"{self.path} is not a core file. {_WHERE_FROM}") from None
        except BadFileError as error:
            raise BadFileError(f"{self.path} {error}. Get an intact copy.") from None
        if elf.type != ET_CORE:
            raise BadFileError(
                f"{self.path} is a program or a library, not a core. Name the core first."
            )
        if elf.machine not in BY_ELF_MACHINE or not elf.is_64_bit:
            raise UnsupportedError(
                f"{self.path} is not from an x86-64 or aarch64 program. Open it with gdb."
            )
        return elf

    def _read_notes(self, areas: list[Segment]) -> Notes:
        try:
            if sum(min(area.file_size, self.size) for area in areas) > _LARGEST_READ:
                raise BadFileError(f"has more than {_LARGEST_READ >> 30} GiB of notes")
            notes = b"".join(self._at(area.offset, area.file_size) for area in areas)
            return Notes(notes, self.architecture)
        except BadFileError as error:
            raise BadFileError(f"{self.path} {error}. Open it with gdb.") from None

    def _at(self, offset: int, size: int) -> bytes:
        size = min(size, self.size - offset, _LARGEST_READ)
        return os.pread(self._file.number, size, offset) if size > 0 else b""

    def segment_at(self, address: int) -> Segment | None:
        index = bisect_right(self._starts, address) - 1
        segment = self.segments[index] if index >= 0 else None
        return segment if segment and address < segment.address + segment.memory_size else None

    def is_left_out(self, address: int) -> bool:
        """Whether the core was never meant to hold this, as opposed to having lost it."""
        segment = self.segment_at(address)
        return segment is None or address >= segment.address + segment.file_size

    def read(self, address: int, size: int) -> bytes:
        """The memory that the core itself holds. Gives fewer bytes where that ends."""
        data = b""
        while len(data) < size and (segment := self.segment_at(address + len(data))):
            skipped = address + len(data) - segment.address
            wanted = min(size - len(data), segment.file_size - skipped)
            if not (piece := self._at(segment.offset + skipped, wanted)):
                break
            data += piece
        return data
