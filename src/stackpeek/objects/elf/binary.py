"""The symbol, DWARF and unwind tables of one ELF file, each parsed on first use."""

import struct
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import filterfalse
from typing import TYPE_CHECKING, Any, TypeVar

from stackpeek import _core
from stackpeek.errors import BadFileError
from stackpeek.linux.descriptor import Descriptor
from stackpeek.objects.elf import compression
from stackpeek.objects.elf.dynamic import read_dynamic_symbols
from stackpeek.objects.elf.fingerprint import Fingerprint
from stackpeek.objects.elf.headers import (
    ET_REL,
    PT_GNU_EH_FRAME,
    SHF_ALLOC,
    SHT_DYNSYM,
    SHT_SYMTAB,
    Elf,
    NotElfError,
    Section,
)

if TYPE_CHECKING:
    from stackpeek.objects.tables.go import GoTable

_T = TypeVar("_T")

DWARF_SECTIONS = (
    "info", "abbrev", "aranges", "line", "str", "line_str", "str_offsets", "addr", "ranges",
    "rnglists",
)  # fmt: skip
_MAX_SYMBOLS = 1 << 24
_PC_RELATIVE_INT32 = 0x1B
_NO_INLINE_TREES = "has a Go function table whose inlined calls cannot be found"
_GO_SECTIONS = (".gopclntab", ".data.rel.ro.gopclntab", ".go.buildinfo")


class Binary:
    """An ELF file or in-memory image, with its symbol, DWARF and unwind tables parsed on first use.

    A table that is missing or corrupt is None, and `problems` lists any corruption. A binary does
    not know where its file was found, so processes in different containers can share it.
    """

    def __init__(self, elf: Elf, unrelocate: Callable[[int], int] = int) -> None:
        """For an image in memory, `unrelocate` turns a relocated pointer into an ELF address."""
        self.elf = elf
        self.problems: list[str] = (
            ["has unreadable section headers"] if elf.has_bad_section_headers else []
        )
        """The corruption found so far, as phrases that follow the file's name in a message."""
        self.footprint = 0
        """An upper bound on the memory, in bytes, of the tables read so far once fully decoded."""
        self.checks: list[Callable[[], bool]] = []
        """The fast checks behind `changed`. Each returns true while the file is unmodified."""
        self._mappings: set[_core.MappedFile] = set()
        self._unrelocate = unrelocate
        self._tables: dict[Hashable, Any] = {}

    @property
    def changed(self) -> bool:
        """Return whether the file has been overwritten in place since it was opened."""
        return False

    def drop_tables(self) -> None:
        """Free the parsed tables. They are parsed again when needed."""
        self._tables.clear()
        self._mappings.clear()
        self.footprint = 0

    def _cached_table(self, key: Hashable, read: Callable[[], _T | None]) -> _T | None:
        table: _T | None = self._tables.get(key)
        if table is None and key not in self._tables:
            try:
                table = read()
            except (BadFileError, _core.CorruptError) as error:
                problem = str(error) if isinstance(error, BadFileError) else f"is damaged: {error}"
                if problem not in self.problems:
                    self.problems.append(problem)
            self._tables[key] = table
        return table

    @property
    def full_symbols(self) -> _core.SymbolTable | None:
        """Return the .symtab table, which `strip` removes."""
        return self._cached_table("symtab", lambda: self._read_symbol_section(self.elf, SHT_SYMTAB))

    @property
    def exported_symbols(self) -> _core.SymbolTable | None:
        """Return the .dynsym table, found through the dynamic segment if it has no section."""
        return self._cached_table(
            "dynsym",
            lambda: self._read_symbol_section(self.elf, SHT_DYNSYM) or self._read_dynamic_symbols(),
        )

    @property
    def embedded_symbols(self) -> _core.SymbolTable | None:
        """Return the MiniDebugInfo table (.gnu_debugdata), which lists unexported functions."""
        return self._cached_table("debugdata", self._read_embedded_symbols)

    @property
    def stubs(self) -> _core.SymbolTable | None:
        """Return a synthesized symbol table for the PLT stubs."""
        from stackpeek.objects.elf import plt

        return self._cached_table(
            "plt", lambda: self._make_symbol_table(*plt.build_symbol_table(self.elf), True)
        )

    def _make_symbol_table(
        self,
        symbols: memoryview,
        strings: memoryview,
        is_64_bit: bool,
        sections: Sequence[Section] = (),
    ) -> _core.SymbolTable:
        if len(symbols) > _MAX_SYMBOLS * (24 if is_64_bit else 16):
            raise BadFileError(f"has more than {_MAX_SYMBOLS:,} symbols")
        self.footprint += 3 * len(symbols)  # an index, and room for sorting it
        return _core.SymbolTable(
            symbols, strings, is_64_bit, [not s.flags & SHF_ALLOC for s in sections]
        )

    def _read_symbol_section(self, elf: Elf, kind: int) -> _core.SymbolTable | None:
        symbols = next((section for section in elf.sections if section.type == kind), None)
        if symbols is None:
            return None
        if symbols.link >= len(elf.sections):
            raise BadFileError("has a symbol table without a string table")
        return self._make_symbol_table(
            self._relocated_symbols()
            if elf is self.elf and elf.type == ET_REL and kind == SHT_SYMTAB
            else compression.read_section(elf, symbols),
            compression.read_section(elf, elf.sections[symbols.link]),
            elf.is_64_bit,
            elf.sections,
        )

    def _relocated_symbols(self) -> memoryview:
        from stackpeek.objects.elf import relocatable

        read = partial(relocatable.read_symbols, self.elf)
        return self._cached_table("relocated symtab", read) or memoryview(b"")

    def _relocate(self, section: Section, content: memoryview) -> memoryview:
        """Return a section's content as it would be after linking."""
        if self.elf.type != ET_REL:
            return content
        from stackpeek.objects.elf import relocatable

        self.footprint += len(content)
        return relocatable.relocate(self.elf, section, content, self._relocated_symbols)

    def _read_dynamic_symbols(self) -> _core.SymbolTable | None:
        if self.elf.sections and self.elf.section(".dynamic") is None:
            return None  # a debug file keeps the segment's header, but not its content
        found = read_dynamic_symbols(self.elf, self._unrelocate)
        return found and self._make_symbol_table(*found, self.elf.is_64_bit)

    def _read_embedded_symbols(self) -> _core.SymbolTable | None:
        section = self.elf.section(".gnu_debugdata")
        if section is None:
            return None
        content = compression.read_xz_section(self.elf, section)
        self.footprint += len(content)
        try:
            return self._read_symbol_section(Elf.from_buffer(content), SHT_SYMTAB)
        except BadFileError as error:
            raise BadFileError(f"has a section .gnu_debugdata that {error}") from None

    @property
    def is_go(self) -> bool:
        return any(map(self.elf.section, _GO_SECTIONS))

    @property
    def go_table(self) -> "GoTable | None":
        """Return the Go runtime's function table, if this is a Go binary."""
        return self._cached_table("go", self._read_go_table) if self.is_go else None

    def _read_go_table(self) -> "GoTable | None":
        from stackpeek.objects.tables.go import find_go_table

        table = find_go_table(self.elf)
        if table is None:
            return None
        if not table.native.has_inline_trees and _NO_INLINE_TREES not in self.problems:
            self.problems.append(_NO_INLINE_TREES)
        return table

    @property
    def has_dwarf(self) -> bool:
        return compression.find_debug_section(self.elf, "info") is not None

    def dwarf_sections(
        self, names: tuple[str, ...] = DWARF_SECTIONS, suffix: str = ""
    ) -> dict[str, memoryview]:
        """Return those of the named .debug_* sections that exist, decompressed.

        The sections of split DWARF have the suffix ".dwo".
        """

        def read() -> dict[str, memoryview]:
            found = {n: compression.find_debug_section(self.elf, n + suffix) for n in names}
            sections = {name: section for name, section in found.items() if section is not None}
            contents = compression.read_sections(self.elf, sections)
            self.footprint += sum(
                len(contents[name])
                for name in sections
                if compression.is_compressed(sections[name])
            )
            owners = (content.obj for content in contents.values())
            self._mappings.update(owner for owner in owners if isinstance(owner, _core.MappedFile))
            return {name: self._relocate(sections[name], contents[name]) for name in sections}

        return self._cached_table((names, suffix), read) or {}

    def dwarf(self, supplement: "Binary | None", owner: Hashable = None) -> _core.Dwarf | None:
        """Return the DWARF reader, given the dwz file that the DWARF refers to.

        A caller that attaches split units must pass a unique `owner`, and so gets a private reader.
        """

        def read() -> _core.Dwarf | None:
            sections = self.dwarf_sections()
            if not sections:
                return None
            self.footprint += sum(len(sections.get(name, b"")) for name in ("info", "line"))
            start = min((span.start for span in self.elf.code_ranges), default=0)
            end = min(max((span.stop for span in self.elf.code_ranges), default=0), 2**64 - 1)
            supplement_sections = supplement.dwarf_sections() if supplement else {}
            return _core.Dwarf(sections, start, end, supplement_sections)

        return self._cached_table(("dwarf", supplement, owner), read)

    @property
    def eh_frame(self) -> _core.FrameTable | None:
        """Return the unwind table in .eh_frame."""
        return self._cached_table("eh_frame", self._read_eh_frame)

    def _read_eh_frame(self) -> _core.FrameTable | None:
        elf = self.elf
        segment = elf.segment(PT_GNU_EH_FRAME)
        header = elf.read_exactly(segment.offset, segment.file_size) if segment else memoryview(b"")
        header_address = segment.address if segment else 0
        if section := elf.section(".eh_frame"):
            address = section.address
            frames = self._relocate(section, elf.read_exactly(section.offset, section.size))
        elif not elf.sections and len(header) >= 8 and header[1] == _PC_RELATIVE_INT32:
            address = header_address + 4 + struct.unpack_from("<i", header, 4)[0]
            frames = elf.read_at(address)
        else:
            return None
        if not frames:
            return None
        self.footprint += 0 if header else len(frames)  # without .eh_frame_hdr an index is built
        return _core.FrameTable(frames, address, header, header_address, True, elf.word_size)

    @property
    def debug_frame(self) -> _core.FrameTable | None:
        """Return the unwind table in .debug_frame."""

        def read() -> _core.FrameTable | None:
            frames = self.dwarf_sections(("frame",)).get("frame")
            self.footprint += len(frames or b"")
            return (
                _core.FrameTable(frames, 0, b"", 0, False, self.elf.word_size) if frames else None
            )

        return self._cached_table("debug_frame", read)

    @property
    def stub_frames(self) -> _core.FrameTable | None:
        """Return a synthesized unwind table for the PLT stubs that .eh_frame does not cover."""

        def is_covered(section: Section) -> bool:
            function = self.eh_frame and self.eh_frame.function_at(section.address)
            return function == (section.address, section.address + section.size)

        def read() -> _core.FrameTable | None:
            if not (sections := list(filterfalse(is_covered, self.elf.stub_sections))):
                return None
            from stackpeek.objects.elf.stub_frames import build_debug_frame

            frames = build_debug_frame(self.elf, sections)
            return _core.FrameTable(frames, 0, b"", 0, False, 8) if frames else None

        return self._cached_table("stub_frames", read)


class FileBinary(Binary):
    """A `Binary` that is read from an mmapped file, and detects when that file is overwritten.

    The mapping keeps the file readable without a descriptor.
    """

    def __init__(self, mapping: _core.MappedFile, part: slice = slice(None)) -> None:
        self._mapping = mapping
        self.content = memoryview(mapping)[part]
        self._fingerprint = Fingerprint(self.content)
        self._changed = False
        super().__init__(self._fingerprint.elf)
        self.checks = self._fingerprint.checks

    @property
    def changed(self) -> bool:
        # The flag is permanent: even if the old content is restored, tables may have been parsed
        # from the new one.
        if not self._changed and not self._is_intact():
            self._changed = True
            self.drop_tables()  # this also invalidates the native fast paths that use the tables
        return self._changed

    def _is_intact(self) -> bool:
        # A section from the disk cache loses its pages if someone truncates the cache entry.
        mappings = (self._mapping, *self._mappings)
        return self._fingerprint.matches() and not any(owner.damaged for owner in mappings)


def map_file(file: Descriptor, size: int) -> _core.MappedFile:
    """Map the first `size` bytes of a file read-only. Raise NotElfError if it is empty."""
    if size == 0:
        raise NotElfError("is empty")
    return _core.MappedFile(file.fd, size)
