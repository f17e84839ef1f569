"""Read CPython code objects from another process: their names, line numbers and variables."""

from functools import cached_property
from itertools import starmap
from typing import NamedTuple

from stackpeek.model.process import Frame
from stackpeek.runtimes.cpython.line_table import line_at
from stackpeek.runtimes.cpython.objects import ObjectReader, UnreadableError, word

_VARIABLE_ARGUMENTS = 0x4 | 0x8  # CO_VARARGS, CO_VARKEYWORDS
_IN_CELL = 0x40 | 0x80  # CO_FAST_CELL, CO_FAST_FREE
_MAX_VARIABLES = 1024
_TWO_BYTE_LINE_FORMAT = 2  # from this format on, positions count two-byte code units
_MAX_EXCEPTION_TABLE_SIZE = 1 << 16


class VariableSlot(NamedTuple):
    """A variable's slot in a frame's array of locals."""

    name: str
    is_argument: bool
    in_cell: bool


class Code:
    """A Python code object in the target process, which turns instruction indexes into frames.

    Its names and line table are read at once, and the rest on demand.
    """

    def __init__(self, objects: ObjectReader, address: int) -> None:
        layout = objects.layout
        self._objects = objects
        self._address = address
        self._header = header = objects.read_exactly(address, layout.code_size)
        if objects.type_at(word(header, layout.object_type)).name not in ("code", ""):
            raise UnreadableError
        name, file, qualname = (
            None if offset is None else objects.name(word(header, offset))
            for offset in (layout.code_name, layout.code_file, layout.code_qualname)
        )
        self._frame = Frame("python", name, file, qualname=qualname)
        self._line_table = objects.byte_string(word(header, layout.code_line_table))
        self.size = len(self._line_table) + sum(len(text or "") for text in (name, file, qualname))
        """The approximate number of bytes that were copied from the target."""
        self._frames: dict[int, Frame] = {}

    def rebind(self, objects: ObjectReader) -> "Code":
        """Use `objects` for all further reads, and return this object."""
        self._objects = objects
        return self

    def copy_with_reader(self, objects: ObjectReader) -> "Code":
        """Return a copy that shares what has been read, and uses `objects` for further reads."""
        other = object.__new__(Code)
        vars(other).update(vars(self), _objects=objects)
        vars(other).pop("slots", None)
        return other

    def instruction_index(self, record: bytes) -> int:
        """Return the index of the current instruction, given the bytes of a frame of this code."""
        layout, objects = self._objects.layout, self._objects
        offset = layout.frame_instruction
        if layout.code_first_traceable is None:  # the frame holds an index, not a pointer
            return int.from_bytes(record[offset : offset + 4], "little", signed=True)
        start = self._address + layout.code_size
        if layout.frame_tlbc_index is not None and layout.code_tlbc is not None:
            # In a free-threaded build, each thread may run its own copy of the bytecode (TLBC).
            index = word(record, layout.frame_tlbc_index, 4)
            start = objects.read_number(word(self._header, layout.code_tlbc) + 8 + 8 * index)
        position = (word(record, offset) - start) // 2
        if not -1 <= position <= word(self._header, layout.object_size):
            raise UnreadableError
        return position

    def has_started(self, position: int) -> bool:
        """Return whether a frame at this instruction is past its setup, so tracebacks show it."""
        offset = self._objects.layout.code_first_traceable
        return offset is None or position >= word(self._header, offset, 4)

    def frame_at(self, position: int) -> Frame:
        """Return the stack frame, with its line number, for an instruction index."""
        if position not in self._frames:
            layout = self._objects.layout
            first = word(self._header, layout.code_first_line, 4)
            line = line_at(layout.code_line_format, self._line_table, first, position)
            self._frames[position] = self._frame._replace(line=line)
        return self._frames[position]

    def frame_at_byte(self, offset: int) -> Frame:
        """Return the stack frame for an offset in the bytecode, as a traceback records it."""
        counts_units = self._objects.layout.code_line_format >= _TWO_BYTE_LINE_FORMAT
        return self.frame_at(offset // 2 if counts_units else offset)

    @cached_property
    def slots(self) -> list[VariableSlot]:
        """Return the variables in the order of the frame's array of locals."""
        layout, header = self._objects.layout, self._header
        names = self._names(layout.code_local_names)
        counts = filter(None, (layout.code_arguments, layout.code_keyword_arguments))
        count = sum(word(header, offset, 4) for offset in counts)
        count += (word(header, layout.code_flags, 4) & _VARIABLE_ARGUMENTS).bit_count()
        if layout.code_local_kinds is None:
            cells = self._names(layout.code_cell_names) + self._names(layout.code_free_names)
            in_cell = [False] * len(names) + [True] * len(cells)
        else:
            kinds = self._objects.byte_string(word(header, layout.code_local_kinds))
            cells, in_cell = [], [bool(kind & _IN_CELL) for kind in kinds]
        pairs = zip(names + cells, in_cell, strict=False)
        return [VariableSlot(name, name in names[:count], is_cell) for name, is_cell in pairs]

    @property
    def address(self) -> int:
        return self._address

    @property
    def first_line(self) -> int:
        """Return the line at which the function's definition starts."""
        return word(self._header, self._objects.layout.code_first_line, 4)

    @property
    def stack_size(self) -> int:
        """Return the number of slots of a frame's value stack, which follows its variables."""
        return word(self._header, self._objects.layout.code_stack_size, 4)

    def protected_depth(self, position: int) -> int:
        """Return how much of the value stack the exception handler of an instruction keeps.

        Those slots are certain to be valid, and include the exit method of each enclosing `with`.
        Only Python 3.11 and later have the exception table that this reads.
        """
        offset = self._objects.layout.code_exception_table or 0
        table = self._objects.byte_string(word(self._header, offset), _MAX_EXCEPTION_TABLE_SIZE)
        numbers, value = [], 0
        for byte in table:  # big-endian groups of 6 bits, with a flag for each but the last
            value = value % 2**32 << 6 | byte & 63
            if not byte & 64:
                numbers.append(value)
                value = 0
        entries = zip(numbers[::4], numbers[1::4], numbers[3::4], strict=False)
        return next(
            (depth >> 1 for start, size, depth in entries if 0 <= position - start < size), 0
        )

    def _names(self, offset: int | None) -> list[str]:
        objects = self._objects
        names = objects.elements(word(self._header, offset), _MAX_VARIABLES) if offset else ()
        return list(map(objects.name, names))


class CodeCache:
    """A cache of code objects by address, since many threads run the same functions.

    Another code object may reuse an address between two reads of a stack, so every hit is verified
    against the process's memory.
    """

    def __init__(self) -> None:
        self._known: dict[int, tuple[Code, list[tuple[int, int]], list[bytes]]] = {}
        """Each code object, the (address, size) ranges that it was read from, and their bytes."""

    def get(self, objects: ObjectReader, address: int) -> Code:
        """Return the code object at `address`, from the cache if all its bytes are unchanged."""
        code, ranges, contents = self._known.get(address, (None, [], []))
        if code is None or list(starmap(objects.read, ranges)) != contents:
            ranges, contents = [], []

            def read(start: int, size: int) -> bytes:
                data = objects.read(start, size)
                if ranges and sum(ranges[-1]) == start:  # a string's text follows its header
                    ranges[-1] = ranges[-1][0], ranges[-1][1] + size
                    contents[-1] += data
                else:
                    ranges.append((start, size))
                    contents.append(data)
                return data

            code = Code(objects.with_memory(read), address)
            self._known[address] = code, ranges, contents
        return code.copy_with_reader(objects)
