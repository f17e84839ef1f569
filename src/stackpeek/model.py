"""The records that stackpeek returns. Only their read-only attributes are promised.

They are tuples inside, because a batch builds hundreds of thousands of them.
"""

from typing import Literal, NamedTuple

Reason = Literal[
    "unmapped",
    "anonymous",
    "unreadable",
    "file-changed",
    "no-symbol",
    "outside-file",
    "corrupt",
    "restricted",
]


class InlinedCall(NamedTuple):
    """A function that was inlined at an address, and the place inside it."""

    name: str | None
    file: str | None
    line: int | None
    column: int | None


class Symbol(NamedTuple):
    """What lies at an address."""

    address: int
    name: str
    start: int
    """The symbol's address in its file; for JIT code, in memory."""
    offset: int
    module: str
    build_id: str | None = None
    file_offset: int | None = None
    file: str | None = None
    line: int | None = None
    column: int | None = None
    inlined: tuple[InlinedCall, ...] = ()
    """From the outermost inlined call to the innermost."""
    linkage_name: str | None = None
    """The name as the file has it."""


class Miss(NamedTuple):
    """Why an address has no name, and what is known of it all the same."""

    address: int
    reason: Reason
    detail: str
    module: str | None = None
    build_id: str | None = None
    file_offset: int | None = None
    file: str | None = None
    """Line tables also cover the padding after a function, and code that has lost its symbol."""
    line: int | None = None
    column: int | None = None

    @property
    def name(self) -> None:
        return None


class Definition(NamedTuple):
    """Where a name lies."""

    name: str
    linkage_name: str
    """As the symbol table has it."""
    address: int
    size: int | None
    kind: Literal["function", "variable", "other"]
    module: str
    file_offset: int | None = None


class Module(NamedTuple):
    """How a program or library was opened, and where its names come from."""

    path: str
    build_id: str | None
    route: str | None
    """None if it could not be opened."""
    identity: str | None
    """How it was shown to be the file that is mapped."""
    symbols: Literal["full", "exported", "none"]
    has_lines: bool
    debug_files: tuple[str, ...]
    advice: str | None
    """What would give more names or lines."""


class Variable(NamedTuple):
    """A local variable of a Python frame."""

    name: str
    value: str
    """Like its repr, but bounded. Of an object that is not built in, only the type."""
    is_argument: bool


class Frame(NamedTuple):
    """One call on a stack."""

    kind: Literal["python", "native", "kernel"]
    name: str | None
    file: str | None = None
    line: int | None = None

    qualname: str | None = None
    source: str | None = None
    locals: tuple[Variable, ...] | None = None
    """None unless they were asked for."""

    address: int | None = None
    module: str | None = None
    build_id: str | None = None
    file_offset: int | None = None
    inlined: bool = False
    plumbing: bool = False
    """Whether this only passes a call on, inside the interpreter or at a thread's start."""
    miss: Miss | None = None


class Wait(NamedTuple):
    """What a thread waits for."""

    syscall: str | None
    detail: str | None = None
    owner_tid: int | None = None
    """The thread that holds the lock, or that is being joined."""


class Progress(NamedTuple):
    """What a thread did between the first and the last of several looks."""

    activity: Literal["moving", "spinning", "waiting"]
    call: str | None
    """The innermost function that it stayed in, unless it is moving."""
    seconds: float
    cpu_seconds: float


class Thread(NamedTuple):
    """One thread and its stack, outermost frame first."""

    tid: int
    ns_tid: int
    name: str
    """Python's name for the thread if it has one, else the kernel's."""
    state: str
    holds_gil: bool | None
    waiting_on: Wait | None
    frames: tuple[Frame, ...]
    truncated: str | None
    """Why the stack ends early."""
    paused: bool
    """Whether the thread was stopped for a moment in order to read it."""
    notes: tuple[str, ...]
    """What had to be inferred."""
    waits_for_gil: bool = False
    collects_garbage: bool | None = None
    progress: Progress | None = None


class Task(NamedTuple):
    """A suspended asyncio task or greenlet, outermost frame first."""

    kind: Literal["asyncio", "greenlet"]
    name: str
    frames: tuple[Frame, ...]
    awaits: tuple[str, ...] = ()
    """The names of the tasks that it waits for."""


class Crash(NamedTuple):
    """The signal that made a core."""

    signal: str
    tid: int
    detail: str | None
    address: int | None
    """The address that could not be used."""


class Container(NamedTuple):
    """What a process runs in. Enroot, Apptainer and Charliecloud give neither id nor name."""

    runtime: str | None
    id: str | None = None
    name: str | None = None
    pod: str | None = None
    """As NAMESPACE/NAME."""


class Process(NamedTuple):
    """One process at one time."""

    pid: int
    ns_pid: int
    host: str | None
    time: str
    command: tuple[str, ...]
    python: str | None
    threads: tuple[Thread, ...]
    warnings: tuple[str, ...]
    modules: tuple[Module, ...] = ()
    """Those on the stacks, and of a core also all that are missing."""
    deadlocks: tuple[tuple[int, ...], ...] = ()
    """Each is the ids of threads of which one waits for the next, and the last for the first."""
    tasks: tuple[Task, ...] | None = None
    """None unless they were asked for."""
    core: str | None = None
    crash: Crash | None = None
    container: Container | None = None
    slurm_job: int | None = None
    rank: int | None = None
    world_size: int | None = None
    """How many ranks its launcher started."""
    helper_of: int | None = None
    """For a data loader or a wrapping shell, the PID of the rank's own process."""
    slurm_step: int | None = None
    parent_pid: int | None = None


class Member(NamedTuple):
    """A process of a group."""

    host: str | None
    pid: int
    rank: int | None


class Group(NamedTuple):
    """Processes whose main threads are at the same place."""

    ranks: tuple[int, ...]
    members: tuple[Member, ...]
    outlier: bool
    """Whether it differs from a majority."""


class Failure(NamedTuple):
    """A target that gave no dump."""

    target: str
    message: str


class Report(NamedTuple):
    """The result of a dump."""

    processes: tuple[Process, ...]
    errors: tuple[Failure, ...] = ()
    groups: tuple[Group, ...] = ()
    """Empty for a single process."""


NO_PYTHON = Frame("native", "<no Python frames>")
"""In a profile of Python frames only, the stack of a sample that has none."""


class Stack(NamedTuple):
    """The samples of a profile that have the same frames, outermost first."""

    frames: tuple[Frame, ...]
    samples: int
    process: str | None = None
    """A label, where the profile tells processes apart. `thread` is the same for threads."""
    thread: str | None = None


class Tick(NamedTuple):
    """From this moment on, a thread had one stack for so many samples."""

    seconds: float
    """Since the profile began."""
    pid: int
    tid: int
    stack: int
    """Its place among the profile's stacks."""
    samples: int


class Profile(NamedTuple):
    """What is None is unknown, as in a profile that was read from folded text."""

    stacks: tuple[Stack, ...]
    title: str = ""
    clock: Literal["cpu", "wall"] | None = None
    rate: int | None = None
    """Samples for each second of a thread."""
    started: float | None = None
    """In seconds since the epoch."""
    seconds: float | None = None
    notes: tuple[str, ...] = ()
    """Which sampler ran, and what was lost or cut short."""
    timeline: tuple[Tick, ...] | None = None
    """Kept only for a format that shows it, since it grows with time."""


class Traced(NamedTuple):
    """One event of a trace, and the stack that it came from."""

    event: str
    time: float
    """In seconds since the epoch."""
    pid: int
    ns_pid: int | None
    tid: int
    comm: str
    cpu: int
    frames: tuple[Frame, ...]
    is_cut_short: bool
