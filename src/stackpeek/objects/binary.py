"""The tables in one ELF file, each read when it is first needed."""

import os
import struct
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from stackpeek import _core
from stackpeek.errors import BadFileError
from stackpeek.linux.descriptor import Descriptor
from stackpeek.objects import compression
from stackpeek.objects.dynamic import read_dynamic_symbols
from stackpeek.objects.elf import PT_GNU_EH_FRAME, SHT_DYNSYM, SHT_SYMTAB, Elf, NotElfError

_T = TypeVar("_T")

_DWARF_SECTIONS = (
    "info", "abbrev", "aranges", "line", "str", "line_str", "str_offsets", "addr", "ranges",
    "rnglists",
)  # fmt: skip
_FINGERPRINT_SIZE = 1024  # holds the headers and the build ID
_PC_RELATIVE_INT32 = 0x1B


class Binary:
    """A table that is absent or damaged is None. `faults` then describes the damage.

    It knows nothing of where the file was found, so processes in different containers share it.
    """

    def __init__(self, elf: Elf, unrelocate: Callable[[int], int] = int) -> None:
        self.elf = elf
        self.faults: list[str] = ["has lost its section headers"] if elf.lost_sections else []
        self._unrelocate = unrelocate

    @property
    def changed(self) -> bool:
        """Whether the file was overwritten in place since it was opened."""
        return False

    def _unless_damaged(self, read: Callable[[], _T]) -> _T | None:
        try:
            return read()
        except BadFileError as error:
            self.faults.append(str(error))
        except _core.CorruptError as error:
            self.faults.append(f"is damaged: {error}")
        return None

    @cached_property
    def full_symbols(self) -> _core.SymbolTable | None:
        return self._unless_damaged(lambda: self._read_symbol_section(SHT_SYMTAB))

    @cached_property
    def exported_symbols(self) -> _core.SymbolTable | None:
        return self._unless_damaged(
            lambda: self._read_symbol_section(SHT_DYNSYM) or self._read_dynamic_symbols()
        )

    def _read_symbol_section(self, kind: int) -> _core.SymbolTable | None:
        sections = self.elf.sections
        symbols = next((section for section in sections if section.type == kind), None)
        if symbols is None:
            return None
        if symbols.link >= len(sections):
            raise BadFileError("has a symbol table without strings")
        return _core.SymbolTable(
            compression.read_section(self.elf, symbols),
            compression.read_section(self.elf, sections[symbols.link]),
            self.elf.is_64_bit,
        )

    def _read_dynamic_symbols(self) -> _core.SymbolTable | None:
        if self.elf.sections and self.elf.section(".dynamic") is None:
            return None  # a debug file keeps the segment's header, but not its content
        found = read_dynamic_symbols(self.elf, self._unrelocate)
        return found and _core.SymbolTable(*found, self.elf.is_64_bit)

    @property
    def has_dwarf(self) -> bool:
        return compression.find_debug_section(self.elf, "info") is not None

    @cached_property
    def dwarf(self) -> _core.Dwarf | None:
        return self._unless_damaged(self._read_dwarf) if self.has_dwarf else None

    def _read_dwarf(self) -> _core.Dwarf:
        found = {name: compression.find_debug_section(self.elf, name) for name in _DWARF_SECTIONS}
        sections = {name: section for name, section in found.items() if section is not None}
        start = min((span.start for span in self.elf.code), default=0)
        end = max((span.stop for span in self.elf.code), default=0)
        return _core.Dwarf(
            dict(compression.read_sections(self.elf, sections)), start, min(end, 2**64 - 1)
        )

    @cached_property
    def eh_frame(self) -> _core.FrameTable | None:
        return self._unless_damaged(self._read_eh_frame)

    def _read_eh_frame(self) -> _core.FrameTable | None:
        elf = self.elf
        segment = elf.segment(PT_GNU_EH_FRAME)
        header = elf.exactly(segment.offset, segment.file_size) if segment else memoryview(b"")
        header_address = segment.address if segment else 0
        if section := elf.section(".eh_frame"):
            address, frames = section.address, elf.exactly(section.offset, section.size)
        elif not elf.sections and len(header) >= 8 and header[1] == _PC_RELATIVE_INT32:
            address = header_address + 4 + struct.unpack_from("<i", header, 4)[0]
            frames = elf.read_at(address)
        else:
            return None
        if not frames:
            return None
        return _core.FrameTable(frames, address, header, header_address, True, elf.word_size)

    @cached_property
    def debug_frame(self) -> _core.FrameTable | None:
        section = compression.find_debug_section(self.elf, "frame")
        frames = section and self._unless_damaged(
            lambda: compression.read_section(self.elf, section)
        )
        return _core.FrameTable(frames, 0, b"", 0, False, self.elf.word_size) if frames else None


class FileBinary(Binary):
    """A binary on disk. Its mapping keeps the file readable, and costs no descriptor."""

    def __init__(self, file: Descriptor, size: int) -> None:
        if size == 0:
            raise NotElfError("is empty")
        self._mapping = _core.MappedFile(file.number, size)
        self.content = content = memoryview(self._mapping)
        self._fingerprint = bytes(content[:_FINGERPRINT_SIZE])
        super().__init__(Elf(lambda offset, count: content[offset : offset + count]))

    @property
    def changed(self) -> bool:
        return bytes(self.content[:_FINGERPRINT_SIZE]) != self._fingerprint or self._mapping.damaged


class BinaryCache:
    """Shares parsed files by inode: never by path or build ID, which a container can choose."""

    def __init__(self) -> None:
        self._binaries: dict[tuple[int, ...], FileBinary] = {}

    def load(self, file: Descriptor) -> FileBinary:
        info = os.fstat(file.number)
        key = (info.st_dev, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        binary = self._binaries.get(key)
        if binary is None or binary.changed:
            binary = self._binaries[key] = FileBinary(file, info.st_size)
        return binary

    def clear(self) -> None:
        self._binaries.clear()
