"""Read the headers, notes and memory of an ELF core file."""

import os
from bisect import bisect_right

from stackpeek.errors import BadFileError, UnsupportedError
from stackpeek.linux.architecture import BY_ELF_MACHINE
from stackpeek.objects.compressed_streams import find_compression
from stackpeek.objects.core.notes import Notes
from stackpeek.objects.elf.headers import ET_CORE, PT_NOTE, Elf, NotElfError, Segment
from stackpeek.objects.object_file import open_user_path

_MAX_READ_SIZE = 1 << 30
_PATH_REMEDY = (
    "Pass a core file's path; /proc/sys/kernel/core_pattern says where cores are written."
)
_FORMAT_REMEDY = (
    "Use a core written by the kernel or gcore. If it is in systemd's journal, extract it with "
    "`coredumpctl dump -o FILE`."
)


class CoreFile:
    """An open core file. Its headers and notes are parsed at once, and memory is read on demand.

    A compressed core is first decompressed into a temporary file.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._file = open_user_path(path, _PATH_REMEDY)
        self.mtime = os.fstat(self._file.fd).st_mtime
        if method := find_compression(self._file):
            from stackpeek.objects.core.compressed import decompress_core

            self._file = decompress_core(self._file, path, method)
        self.size = os.fstat(self._file.fd).st_size
        elf = self._read_headers()
        self.architecture = BY_ELF_MACHINE[elf.machine]
        self.segments = sorted(elf.loads, key=lambda segment: segment.address)
        self._starts = [segment.address for segment in self.segments]
        self.expected_size = max((s.offset + s.file_size for s in elf.segments), default=0)
        """The file size that the program headers call for."""
        self.notes = self._read_notes([s for s in elf.segments if s.type == PT_NOTE][:16])
        if not self.notes.threads:
            raise BadFileError(
                f"{path} is cut short, and its list of threads is lost. Dump the core again, with "
                "`ulimit -c unlimited` and enough disk space."
                if self.is_truncated
                else f"{path} contains no threads. {_FORMAT_REMEDY}"
            )

    @property
    def is_truncated(self) -> bool:
        """Return whether the file ends before its last segment does."""
        return self.size < self.expected_size

    def _read_headers(self) -> Elf:
        try:
            elf = Elf(
                lambda offset, size: memoryview(self._read_file(offset, size)), has_sections=False
            )
        except NotElfError:
            raise BadFileError(f"{self.path} is not a core file. {_FORMAT_REMEDY}") from None
        except BadFileError as error:
            raise BadFileError(f"{self.path} {error}. Get an intact copy.") from None
        if elf.type != ET_CORE:
            raise BadFileError(
                f"{self.path} is a program or a library, not a core file. "
                "Pass the core file as the first argument."
            )
        if elf.machine not in BY_ELF_MACHINE or not elf.is_64_bit:
            raise UnsupportedError(
                f"{self.path} is not from an x86-64 or aarch64 program. Open it with gdb."
            )
        return elf

    def _read_notes(self, note_segments: list[Segment]) -> Notes:
        try:
            if sum(min(segment.file_size, self.size) for segment in note_segments) > _MAX_READ_SIZE:
                raise BadFileError(f"has more than {_MAX_READ_SIZE >> 30} GiB of notes")
            notes = b"".join(
                self._read_file(segment.offset, segment.file_size) for segment in note_segments
            )
            return Notes(notes, self.architecture)
        except BadFileError as error:
            raise BadFileError(f"{self.path} {error}. Open it with gdb.") from None

    def _read_file(self, offset: int, size: int) -> bytes:
        size = min(size, self.size - offset, _MAX_READ_SIZE)
        return os.pread(self._file.fd, size, offset) if size > 0 else b""

    def segment_at(self, address: int) -> Segment | None:
        """Return the load segment that covers a virtual address, if any."""
        index = bisect_right(self._starts, address) - 1
        segment = self.segments[index] if index >= 0 else None
        return segment if segment and address < segment.address + segment.memory_size else None

    def is_omitted(self, address: int) -> bool:
        """Return whether the dump omitted this address on purpose, rather than by truncation."""
        segment = self.segment_at(address)
        return segment is None or address >= segment.address + segment.file_size

    def read(self, address: int, size: int) -> bytes:
        """Read process memory from the core. The result is shorter where the core lacks data."""
        data = b""
        while len(data) < size and (segment := self.segment_at(address + len(data))):
            skipped = address + len(data) - segment.address
            wanted = min(size - len(data), segment.file_size - skipped)
            if not (chunk := self._read_file(segment.offset + skipped, wanted)):
                break
            data += chunk
        return data
