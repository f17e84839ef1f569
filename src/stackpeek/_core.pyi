"""Type stubs and reference for the C++ extension, which holds the performance-critical loops.

It covers symbol tables, DWARF, stack unwinding, copying threads' stacks, and counting samples.

It works on buffers and file descriptors, and never opens a path. Its objects keep the buffers that
they are given alive, and may be shared between threads unless noted.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from typing_extensions import Buffer

from stackpeek.model.symbols import InlinedCall, Miss, Symbol

_ElfSymbol: TypeAlias = tuple[str, int, int, int]
_Sections: TypeAlias = dict[str, memoryview]
_Function: TypeAlias = tuple[str, int, int]
Location: TypeAlias = tuple[
    int, str | None, str | None, int | None, int | None, tuple[InlinedCall, ...]
]
_End: TypeAlias = Literal[
    "complete",
    "unknown-code",
    "no-cfi",
    "lacks-register",
    "lacks-memory",
    "corrupt",
    "too-deep",
    "too-many-signals",
]
_Chunk: TypeAlias = tuple[int, bytes]
_FrameSource: TypeAlias = tuple[int, bytes, bool]
_Plan: TypeAlias = tuple[Sequence[_FrameSource], Sequence[int], int, int, Sequence[tuple[int, int]]]
_Copy: TypeAlias = tuple[list[_Chunk], list[tuple[list[_Chunk], bool]], list[_Chunk]]
_RawFrame: TypeAlias = tuple[int, int, int, bool, bool, bool, bool, bool]
RawWalk: TypeAlias = tuple[list[_RawFrame], _End, int]
Thread: TypeAlias = tuple[Copier, int, int, int, int, bytes, int, bool]
Outcome: TypeAlias = tuple[int | None, bool, int, _End, list[int]]
_Prefix: TypeAlias = tuple[int, int, str, RawWalk, list[tuple[int, int]], bool, list[_Chunk]]
LeafFrame: TypeAlias = tuple[int, bool, bool, bool]
_SampledStack: TypeAlias = tuple[int, list[LeafFrame], list[int]]

BLOCK_SIZE: int
MAX_SIGNALS: int

class CorruptError(ValueError):
    """The input is not valid in its binary format."""

class MappedFile:
    """A read-only mmap of a file. If the file shrinks, lost pages read as zeros, without SIGBUS."""

    def __init__(self, fd: int, size: int, /) -> None:
        """Map the first `size` bytes. The descriptor may be closed afterwards."""
    def __buffer__(self, flags: int, /) -> memoryview: ...
    @property
    def damaged(self) -> bool:
        """Whether a read has touched a page that was lost because the file shrank."""

def drain_ring(ring: Buffer, /) -> bytes:
    """Consume and return all complete records in a perf event's writable mapping."""

def await_records(rings: Sequence[tuple[int, Buffer]], pids: set[int], seconds: float, /) -> bytes:
    """Drain perf events, each (descriptor, mapping), until a record is about one of `pids`.

    A fork counts for the parent too. Records about these processes and their children are returned,
    and most others are dropped.
    """

class SymbolTable:
    """An ELF symbol table. A symbol is (name, start, size, STT_ type), without its version."""

    def __init__(
        self, symbols: Buffer, strings: Buffer, is_64_bit: bool, unloaded: Sequence[bool], /
    ) -> None:
        """`unloaded` marks the sections that are not in memory, whose symbols have no address."""
    def lookup(self, addresses: Sequence[int], /) -> list[_ElfSymbol | None]:
        """Return the innermost symbol that covers each address, preferring the most public alias.

        If there is none, return a symbol of size 0 if no other starts between it and the address.
        """
    def named(self, name: bytes, /) -> list[_ElfSymbol]:
        """Return the defined symbols with this name."""
    def pointers_named(self, name: bytes, /) -> list[_ElfSymbol]:
        """Return the 8-byte variables with this name. This is several times faster than `named`."""
    def containing(self, part: bytes, /) -> list[_ElfSymbol]:
        """Return the defined symbols that have `part` in their name."""
    def has_local_functions(self) -> bool:
        """Return False if the table was stripped down to exported symbols."""

class FastPath:
    """Symbolizes addresses entirely in C++, in regions that need only an ELF symbol table.

    Python registers each region together with checks that detect when it has become stale.
    """

    was_used: bool

    def add(
        self,
        start: int,
        end: int,
        bias: int,
        file_offset: int,
        table: SymbolTable,
        module: str,
        build_id: str | None,
        checks: Sequence[Callable[[], bool]],
        symbol: type[Symbol],
        demangle: Callable[[str], str],
        /,
    ) -> None:
        """Register a region of code, which is valid for as long as all `checks` return True.

        `file_offset` is that of `start`. The table is not kept alive.
        """
    def __len__(self) -> int: ...
    def name(self, addresses: Sequence[int], /) -> list[Symbol | None]:
        """Return a symbol for each address that is in a sized symbol of a valid region.

        A table gives results here only after calls of its `lookup` have built its sorted index.
        """

    def name_all(self, addresses: object, /) -> list[Symbol | Miss] | None:
        """Symbolize a short list of integers and set `was_used`, or return None on any miss."""

class Check:
    """A predicate that tells `FastPath` whether a file or mapping is unchanged. It runs in C++."""

    def __call__(self) -> bool: ...

def same_bytes(buffer: Buffer, expected: bytes, /) -> Check:
    """Return a check that the buffer still has this content."""

def same_mapping(
    maps_fd: int, owner: object, start: int, end: int, offset: int, device: int, inode: int, /
) -> Check:
    """Return a check that an open /proc/PID/maps still has this executable mapping.

    The check always fails before Linux 6.11. The `owner` of the descriptor is kept alive.
    """

class PerfMap:
    """The entries of a JIT compiler's perf map."""

    def add_lines(self, text: Buffer, /) -> int:
        """Add lines that each end in a newline, and return how many of them are malformed."""
    def lookup(self, addresses: Sequence[int], /) -> list[tuple[str, int, int] | None]:
        """Return the (name, start, size) of the latest entry that covers each address."""

class Dwarf:
    """Looks up source lines and inlined calls in DWARF 2 to 5, decoding units on demand."""

    def __init__(
        self, sections: _Sections, code_start: int, code_end: int, supplement: _Sections, /
    ) -> None:
        """Sections are named without ".debug_".

        Entries outside the range of code are ignored, because the linker discarded their code.
        `supplement` is the file that dwz moved entries to, or is empty.
        """
    def skeletons(self, addresses: Sequence[int], /) -> list[tuple[int, int, str, str]]:
        """Return the split units that cover these addresses and are not attached yet.

        Each is (unit, id, name of its .dwo file, directory of the compilation).
        """
    def attach(self, unit: int, sections: _Sections, /) -> bool:
        """Attach a skeleton's split unit. Return False if no unit in `sections` has its ID."""
    def lookup(
        self,
        addresses: Sequence[int],
        lines_only: Sequence[bool],
        threads: int,
        call: type[InlinedCall],
        demangle: Callable[[str], str],
        /,
    ) -> list[Location | None]:
        """Return (function's start, function, file, line, column, inlined calls) for each address.

        Each call was inlined into the one before, and its name has passed through `demangle`.
        `lines_only`, which may be empty, marks the addresses that need no function.
        """
    @property
    def fault(self) -> str:
        """A description of the first corruption found, or "". Lookups in that unit give None."""

class Gsym:
    """A file in LLVM's Gsym format, version 1."""

    def __init__(self, content: Buffer, /) -> None:
        """Raises CorruptError if the header does not fit the file."""
    @property
    def build_id(self) -> bytes: ...
    def lookup(
        self,
        addresses: Sequence[int],
        threads: int,
        call: type[InlinedCall],
        demangle: Callable[[str], str],
        /,
    ) -> list[Location | None]:
        """Like `Dwarf.lookup`. A location without a function means that its record is damaged."""

class Breakpad:
    """A Breakpad text symbol file."""

    def __init__(self, content: Buffer, /) -> None:
        """Index the file. Raises CorruptError if it has too many records of one kind."""
    def lookup(
        self,
        addresses: Sequence[int],
        threads: int,
        call: type[InlinedCall],
        demangle: Callable[[str], str],
        /,
    ) -> list[Location | None]:
        """Like `Gsym.lookup`."""
    def functions(self) -> list[_Function]:
        """Return the name, start and size of each function. A size of 0 is unknown."""

class GoTable:
    """The pclntab of a Go binary."""

    def __init__(
        self,
        table: Buffer,
        offsets: Sequence[int],
        layout: tuple[int, int, int],
        count: int,
        text: int,
        instruction_size: int,
        tree_candidates: list[memoryview],
        /,
    ) -> None:
        """`offsets` are those of the names, units, files, pc-value tables and `count` functions.

        `layout` is the size of a `_func`, the size of an inlined call, and the offset of its name.
        Inlined calls are read from the first candidate that looks like the inline trees.
        """
    @property
    def has_inline_trees(self) -> bool:
        """Whether the inline trees were found. If not, functions that need them have no lines."""
    def lookup(
        self,
        addresses: Sequence[int],
        with_lines: bool,
        threads: int,
        call: type[InlinedCall],
        demangle: Callable[[str], str],
        /,
    ) -> list[Location | None]:
        """Like `Gsym.lookup`."""
    def functions(self) -> list[_Function]:
        """Return the name, start and size of each function. The size includes padding."""
    def frame_at(self, address: int, /) -> tuple[str, int, int] | None:
        """Return the function's name, the size of its frame at this address, and its flags."""

def sort_addresses(addresses: Sequence[int], /) -> tuple[list[int], list[int]]:
    """Return the distinct addresses in ascending order, and each address's index among those."""

def make_symbols(
    symbol: type[Symbol],
    demangle: Callable[[str], str],
    addresses: list[int],
    virtual_addresses: list[int],
    file_offsets: list[int | None] | list[None],
    entries: list[_ElfSymbol | None] | list[None],
    locations: list[Location | None],
    preferred_prefix: str,
    module: str,
    build_id: str | None,
    /,
) -> list[Symbol | None]:
    """Combine the items at each index of the lists into a symbol, or None if they have no name.

    The name is that of the symbol table's entry, unless the location's function has the same start
    and a name that begins with `preferred_prefix`.
    """

def symbol_text(
    results: tuple[Symbol | Miss, ...],
    symbol: type[Symbol],
    miss_text: Callable[[Miss], str],
    printable: Callable[[str], str],
    /,
) -> str:
    """Return a line for each result, and an indented line for each call inlined there.

    Names and paths that are not printable ASCII pass through `printable`.
    """

def relocate(
    content: Buffer,
    address: int,
    entries: Buffer,
    symbols: Buffer,
    is_64_bit: bool,
    has_addends: bool,
    types: Sequence[tuple[int, int, bool]],
    /,
) -> bytes:
    """Return the content of the section at `address`, with the ELF relocations `entries` applied.

    Each of `types` is (relocation type, size, whether it is relative). Others are skipped.
    """

class FrameTable:
    """The call frame information (CFI), or unwind rules, in one .eh_frame or .debug_frame."""

    def __init__(
        self,
        frames: Buffer,
        address: int,
        search_table: Buffer,
        search_table_address: int,
        is_eh_frame: bool,
        address_size: int,
        /,
    ) -> None:
        """`search_table` is .eh_frame_hdr, or empty."""
    def function_at(self, address: int, /) -> tuple[int, int] | None:
        """Return the start and end of the FDE that covers `address`."""

class Unwinder:
    """Unwinds copied stacks of one address space. Registers are given by DWARF number."""

    def __init__(
        self,
        stack_pointer: int,
        frame_pointer: int,
        has_record_on_top: bool,
        address_mask: int,
        /,
        signal_frame: tuple[bytes, int, Sequence[int], int] | None = None,
        clone: tuple[bytes, int] | None = None,
        is_x86_64: bool = False,
        thread_starts: Sequence[bytes] = (),
        read_memory: Callable[[int, int], Buffer] | None = None,
        is_executable: Callable[[int], bool] | None = None,
    ) -> None:
        """Describe the architecture.

        `has_record_on_top` says that a frame ends two words above its frame pointer.
        `address_mask` removes the pointer authentication code from a return address.
        `signal_frame` is for crossing signal frames without CFI: (the trampoline's code, the offset
        from its stack pointer to the saved registers, each register's index there, the pc's index).
        `clone` is for glibc's clone(), whose CFI ends early: (the system call instruction, or b""
        if that is not needed; the register that holds the call's result).
        `is_x86_64` enables inferring rules from machine code. `thread_starts` are instruction
        sequences that end in the outermost call of a thread. `read_memory` reads code that has no
        file. `is_executable` says whether an address is in code that could still be registered.
        """
    @property
    def address_mask(self) -> int: ...
    def add_code(
        self,
        start: int,
        end: int,
        bias: int,
        tables: list[FrameTable],
        /,
        read_code: Callable[[int, int], Buffer] | None = None,
        fallback_cfi: Callable[[int, bool], bytes] | None = None,
        entry_point: int = 0,
    ) -> None:
        """Register executable memory. Where no table covers it, callers are inferred.

        `read_code` takes a virtual address in the file and a size. Without it, the code counts as
        generated. `fallback_cfi` is asked once for each virtual address that no table covers, and
        told
        whether that is the last byte of a call. It returns a .debug_frame section, or b"".
        `entry_point` is the runtime address at which the file starts a program.
        """
    def set_jit_table_finder(self, find: Callable[[int], FrameTable | None], /) -> None:
        """Have `find` called once for each address in code that was registered without tables.

        It returns the table that a JIT compiler has published, which holds runtime addresses.
        """
    def function_at(self, address: int, /) -> tuple[int, int] | None:
        """Return the runtime start and end of the registered function around `address`."""
    def unwind(
        self,
        pc: int,
        registers: dict[int, int],
        stacks: Sequence[_Chunk],
        max_frames: int,
        /,
        read_missing: Callable[[int, int], bytes] | None = None,
    ) -> tuple[list[_RawFrame], _End, int, dict[int, int]]:
        """Return the frames, innermost first, why the walk ended, an address, and registers.

        `read_missing` reads the memory that is outside `stacks`.
        A frame has the fields of `unwind.native.NativeFrame`. The walk ends with one of:

        - "complete": it reached the outermost frame;
        - "unknown-code": the address is in no registered code, and the registers are those there;
        - "no-cfi": a frame has no CFI, and neither its code nor its frame pointer leads on;
        - "lacks-register": a rule needs a register whose value is unknown;
        - "lacks-memory": the address is outside all of `stacks`;
        - "corrupt": the CFI is invalid, or makes no progress;
        - "too-deep": there are more than `max_frames` frames;
        - "too-many-signals": there are more than MAX_SIGNALS signal frames without CFI.
        """

class CodeMappings:
    """The executable mappings of a live process, for checking that they are still current."""

    def __init__(
        self, maps: int, map_files: int, mappings: Sequence[tuple[Sequence[int], bytes]], /
    ) -> None:
        """`maps` and `map_files` are descriptors of those files in /proc, which must stay open.

        With a `map_files` of -1, the check uses PROCMAP_QUERY. A mapping is its (start, end,
        offset, device, inode), and its name in the memory map, or b"" if it is not to be checked.
        """
    def find_changed(self, registers: Sequence[int], stacks: Sequence[_Chunk], /) -> list[int]:
        """Check the mappings that any word points into. Return the start of each that is gone."""

class PageCache:
    """Reads a process's memory in whole pages, and keeps them until `clear` is called."""

    def __init__(self, read: Callable[[int, int], bytes], /) -> None: ...
    def read(self, address: int, size: int, /) -> bytes:
        """Return fewer bytes, or none, if the readable memory ends earlier."""
    def word(self, address: int, /) -> int:
        """Return the unsigned 64-bit word at an address, or 0 if it is not readable."""
    def clear(self) -> None: ...

class Copier:
    """Copies the stacks and Python frames of threads out of one address space.

    A plan has the fields of `unwind.capture.CapturePlan`, and a copy those of `CopiedMemory`. The
    snapshot in a copy consists of aligned blocks of BLOCK_SIZE bytes.
    """

    def __init__(
        self,
        memory: int | Callable[[int, int], bytes],
        mapping_ends: Sequence[int],
        /,
        code: CodeMappings | None = None,
    ) -> None:
        """`memory` is a descriptor of /proc/PID/mem, which must stay open, or a read function."""
    def copy(self, stack_pointer: int, plan: _Plan, /) -> _Copy:
        """Copy without stopping the thread. With a stack pointer of 0, copy no stack."""
    def stop_and_copy(
        self,
        threads: Sequence[tuple[int, _Plan]],
        register_layout: tuple[int, int, int],
        syscalls_to_restart: Sequence[int],
        timeout: float,
        /,
    ) -> list[tuple[int, list[int], _Copy, list[int]]]:
        """Stop the threads together, copy their registers and stacks, and resume them.

        Return (errno or 0, NT_PRSTATUS registers, copy, what `CodeMappings.find_changed` gave for
        all the threads during the stop) for each. `register_layout` has the indices
        of the stack pointer, the system call's number and its result among those registers. If the
        stop makes one of `syscalls_to_restart` fail with EINTR, it is restarted. A thread that
        has not stopped after `timeout` seconds gives ETIMEDOUT.
        """

def index_btf(types: Buffer, /) -> tuple[bytes, list[int], list[int]]:
    """Return the offset of each type in BTF's type section, as 32-bit words by type ID.

    The two lists have the offset of each struct, and that of its name in the string section.
    """

class StopRules:
    """The settings for the ptrace stops that `SampleAggregator` makes to sample a thread."""

    def __init__(
        self,
        register_layout: tuple[int, int, int],
        syscalls_to_restart: Sequence[int],
        transfer_syscalls: Sequence[tuple[int, int, int, int]],
        timeout: float,
        /,
    ) -> None:
        """`transfer_syscalls`, such as read(), may return a short count because of a stop.

        They are as `linux.syscalls.transfer_syscalls` gives them.
        The other arguments are those of `Copier.stop_and_copy`.
        """

class SampleAggregator:
    """Unwinds samples and counts them by stack. Only one thread at a time may use it.

    A stack consists of a prefix, leaf frames and kernel frames. The prefix runs from the thread's
    start to the innermost native frame that holds a Python frame or a _PyCFrame. The leaf frames
    are the native frames called from there. Stacks, prefixes and Python locations (a frame without
    its address) get consecutive IDs as they first appear. The `take_` methods return only what is
    new since their previous call.

    A `Thread` is (its process's copier, PID, thread ID, the address of its thread state in the main
    interpreter or 0, its `ident`, `Interpreter.packed`, an address on its stack, whether to read
    the memory map with every copy).

    An `Outcome` is (the stack's ID, or None if there is no sample to count; whether the Python
    state still belonged to the thread; errno or 0; why the walk ended; the NT_PRSTATUS registers if
    a read or a write has returned a short count). Pass the ID to `count` to count the sample.
    """

    def __init__(
        self,
        register_indices: Sequence[int],
        pc_index: int,
        stack_pointer_index: int,
        by_thread: bool,
        only_with_gil: bool,
        keep_timeline: bool,
        /,
    ) -> None:
        """The indices are into the NT_PRSTATUS registers, `register_indices` by DWARF number."""
    def set_program(
        self, pid: int, program_id: int, unwinder: Unwinder | None, cframe_previous: int, /
    ) -> None:
        """Attribute further samples of this PID to a program, and unwind them with `unwinder`."""
    def set_go_offsets(self, pid: int, offsets: bytes, /) -> None:
        """Have a process's samples include Go's other stacks, given packed `GoOffsets` or b""."""
    def forget(self, pid: int, /) -> None:
        """Undo `set_program`."""
    def drain(self, consumer: Buffer, producer: Buffer, until: int, /) -> int:
        """Aggregate the samples in a BPF ring buffer up to the time `until`, and return 0.

        At a sample whose PID has no program, leave it in the ring and return that PID.
        """
    def read_unstopped(
        self,
        thread: Thread,
        pc: int | None,
        registers: dict[int, int],
        stack_pointer: int,
        kernel: Sequence[int],
        /,
    ) -> Outcome:
        """Sample a thread without a stop. With a stack pointer of 0, read only Python frames."""
    def copy_unstopped(
        self, thread: Thread, pc: int | None, registers: dict[int, int], stack_pointer: int, /
    ) -> None:
        """Do the first half of `read_unstopped`, during which the thread must not run."""
    def identify_copy(self, kernel: Sequence[int], /) -> Outcome:
        """Unwind the latest copy of a thread with its process's current program."""
    def take_maps(self) -> bytes | None:
        """Return /proc/PID/maps as it was at the latest copy, if the code may have changed.

        Such a copy gives "unknown-code" and no stack. Update the program, then `identify_copy`.
        """
    def read_stopped(self, thread: Thread, rules: StopRules, kernel: Sequence[int], /) -> Outcome:
        """Sample a thread during a stop, with the calling thread as its tracer.

        After ETIMEDOUT the calling thread must exit, which detaches the target. Meanwhile all our
        threads must block SIGCHLD and the signals that suspend a process.
        """
    def sample_busy(
        self,
        threads: Sequence[tuple[Thread, int]],
        rules: StopRules,
        ticks: tuple[int, Sequence[float], float],
        fork_check: tuple[int, str],
        ignored_syscalls: Sequence[int],
        /,
    ) -> tuple[int, list[tuple[int, int, int, Outcome | None]]]:
        """At each timer tick, do `read_stopped` for each of the threads that is running.

        Each thread comes with a descriptor of its `syscall` file in /proc. `ticks` is (the
        first tick, the monotonic time of each tick, the period). `fork_check` is a
        descriptor of /proc/loadavg, and the text that it ends in until the next fork.

        Return the last finished tick, and each observation as (the thread's index in the list,
        tick, time, outcome or None if the thread was blocked). Return early, so that the caller can
        decide what to do:

        - before a tick, if it is a whole period late, there are new Python locations, or a thread
          or process has been created;
        - before a thread that has exited, or is blocked in none of `ignored_syscalls`;
        - after a sample with an error, an interrupted transfer, unknown code, an unreadable stack,
          or a Python state that belongs to another thread.
        """
    def count(self, time: int, pid: int, tid: int, stack: int, weight: int, /) -> None:
        """Count `weight` samples of the stack with this ID."""
    def counts(self) -> list[int]:
        """Return the number of samples for each stack ID."""
    def sample_count(self) -> int:
        """Return the sum of `counts`."""
    def footprint(self) -> int:
        """Return roughly how many bytes the distinct prefixes and stacks take."""
    def move_samples(self, to: SampleAggregator, /) -> None:
        """Move the counts, and the untaken prefixes, stacks and timeline, to a new aggregator.

        All IDs then start from zero again. Take the Python locations first.
        """
    def take_messages(self) -> list[tuple[int, bytes]]:
        """Return the copies of new code objects, as (program ID, record)."""
    def take_locations(self) -> list[list[int]]:
        """Return Python locations, as (program ID, code, instruction, flags, fingerprint)."""
    def take_prefixes(self) -> list[_Prefix]:
        """Return the first sample of each new prefix.

        That is (program ID, thread ID, thread name, walk, Python frames as (address, location ID),
        whether those are complete, CFrames as (address, bytes)).
        """
    def take_stacks(self) -> list[_SampledStack]:
        """Return stacks, as (prefix ID, leaf frames as (pc, is a return address), kernel stack)."""
    def take_timeline(self) -> list[tuple[int, int, int, int, int, int]]:
        """Return the counted samples, as (time, PID, thread ID, CPU, stack ID, weight)."""

class JsonParser:
    """Parses UTF-8 JSON as the json module does. Equal scalars are usually one object."""

    def __init__(self, raw_keys: Sequence[str], /) -> None:
        """An array or object under one of these keys is checked, and returned as its bytes."""
    def parse(self, text: bytes, start: int, /) -> tuple[Any, int]:
        """Return the value at `start`, and the offset of its end.

        Raise CorruptError if its syntax is invalid, or if it is nested more than 500 deep.
        """

def without_hex_digits(text: bytes, key: str, /) -> bytes:
    """Return JSON text in which the hexadecimal strings under `key` are shortened to "0x"."""
