"""Dump the stacks of all threads in a core file, and warn about missing or mismatched files."""

from bisect import bisect_right

from stackpeek import _core
from stackpeek.address_space.core import CoreSpace
from stackpeek.linux import pthreads
from stackpeek.linux.root import Root
from stackpeek.model.process import Process
from stackpeek.objects.context import SymbolContext
from stackpeek.objects.core.file import CoreFile
from stackpeek.objects.sources import SourceFiles
from stackpeek.runtimes.cpython.discovery import find_python
from stackpeek.snapshot.assemble import assemble_process, format_timestamp
from stackpeek.snapshot.crash_exception import read_cxx_exception
from stackpeek.snapshot.options import SnapshotOptions
from stackpeek.snapshot.target import DumpTarget
from stackpeek.snapshot.thread_reader import ThreadReader
from stackpeek.snapshot.thread_states import assign_thread_states
from stackpeek.unwind.capture import Capture, CapturePlan, CopiedMemory, capture_from_registers
from stackpeek.unwind.native import StackWalker


class CoreCapturer:
    """Copies each thread's registers from a core file's notes, and its stack from its memory."""

    def __init__(self, core: CoreFile, space: CoreSpace) -> None:
        self._core = core
        self._space = space
        self._registers = dict(core.notes.threads)
        self._copier = _core.Copier(space.read, sorted(mapping.end for mapping in space.mappings))
        self._writable = [mapping for mapping in space.mappings if mapping.writable]
        self.ns_tids = {tid: tid for tid in self._registers}
        # gcore records the thread IDs of its own PID namespace. The C library's thread descriptors
        # hold those of the process's namespace.
        if (index := core.architecture.prstatus_thread_pointer) is not None:
            from_libc = {
                tid: pthreads.thread_id(space, core.architecture, prstatus[index])
                for tid, prstatus in self._registers.items()
            }
            if len(set(from_libc.values()) - {0}) == len(from_libc):
                self.ns_tids = from_libc

    def capture(self, plans: dict[int, CapturePlan]) -> dict[int, Capture | None]:
        """Capture every thread in `plans`."""
        return {tid: self.capture_one(tid, plan, False) for tid, plan in plans.items()}

    def capture_one(self, tid: int, plan: CapturePlan, stop: bool) -> Capture:
        """Capture one thread. `stop` has no meaning for a core file."""
        architecture, prstatus = self._core.architecture, self._registers[tid]
        stack_pointer = prstatus[architecture.prstatus[architecture.stack_pointer]]
        plan = plan._replace(other_stacks=tuple(map(self._clamp_to_stack, plan.other_stacks)))
        copy = CopiedMemory(*self._copier.copy(self._clamp_to_stack(stack_pointer), plan))
        name = self._core.notes.name
        capture = capture_from_registers(
            self.ns_tids[tid], name, prstatus, copy, self._space, architecture
        )
        return capture._replace(
            memory_error="the remaining frames are not in the core file"
            if self._core.is_truncated
            else None
        )

    def _clamp_to_stack(self, address: int) -> int:
        """Return `address`, or the start of the next writable mapping if it is in none.

        After a stack overflow, the stack pointer is below the stack.
        """
        above = bisect_right(self._writable, address, key=lambda mapping: mapping.end)
        return max([address, *(mapping.start for mapping in self._writable[above : above + 1])])

    def may_stop(self, tid: int, capture: Capture) -> bool:
        """Return False: a core file already has all registers."""
        return False


def dump_core(
    path: str,
    executable: str | None,
    root: Root | None,
    context: SymbolContext,
    options: SnapshotOptions,
) -> Process:
    """Dump the core file at `path`.

    `executable` replaces the program that the core file names. `root` is the file tree in which the
    process ran, if that is not the host's.
    """
    warnings: list[str] = []
    core = CoreFile(path)
    space = CoreSpace(core, executable, root, context._replace(warn=warnings.append))
    missing = space.missing_files()
    # Without a root, trust the host's source files only if all binaries were found on the host too.
    ran_on_this_host = not missing and all(
        file.origin.route != "library-dir" for file, _ in space.loads()
    )
    sources = SourceFiles(
        root or (Root("/") if ran_on_this_host else None), _absolute_only, core.mtime
    )
    python = find_python(space, space, space.program)
    target = DumpTarget(
        space, space, core.architecture, python, sources, warnings.append, tuple(missing)
    )

    capturer = CoreCapturer(core, space)
    tids = {ns_tid: tid for tid, ns_tid in capturer.ns_tids.items()}
    states = assign_thread_states(tids, target.runtime, space, core.architecture)
    walker = StackWalker(space, core.architecture)
    raw_threads = ThreadReader(capturer, walker, space, target.runtime, options).read(states)
    crash = core.notes.crash()
    if crash and crash.signal in ("SIGSEGV", "SIGBUS") and crash.address is None:
        address = walker.fault_address(raw_threads[crash.tid].capture, raw_threads[crash.tid].walk)
        detail = "a handler, such as faulthandler, raised it again"
        crash = crash if address is None else crash._replace(address=address, detail=detail)
    # The crashed thread comes first, and then the main thread.
    order = sorted(
        raw_threads, key=lambda tid: (not crash or tid != crash.tid, tid != space.pid, tid)
    )
    result = assemble_process(target, {tid: raw_threads[tid] for tid in order}, options, {})
    if crash and result.threads and (pointer := core.notes.thread_pointers.get(crash.tid)):
        crashed, *others = result.threads
        if exception := read_cxx_exception(crashed, pointer, space, core.architecture):
            result = result._replace(threads=(crashed._replace(exception=exception), *others))
    return result._replace(
        ns_pid=capturer.ns_tids.get(space.pid, space.pid),
        time=format_timestamp(core.mtime),
        command=tuple(core.notes.arguments.split()),
        warnings=tuple(
            dict.fromkeys([*_list_warnings(core, space, result, missing, root), *warnings])
        ),
        core=path,
        crash=crash,
    )


def _absolute_only(path: str) -> str:
    """Return "" for a relative path, since a core file does not record the working directory."""
    return path if path.startswith("/") else ""


def _list_warnings(
    core: CoreFile, space: CoreSpace, result: Process, missing: list[str], root: Root | None
) -> list[str]:
    """Return a warning for each reason why the stacks may be incomplete or misnamed."""
    warnings = []
    if core.is_truncated:
        warnings.append(
            f"{core.path} is cut short: it has {core.size:,} of {core.expected_size:,} bytes. "
            "For a complete core file, set `ulimit -c unlimited` and leave room on the disk."
        )
    if not core.notes.files:
        warnings.append(
            f"{core.path} does not list its mapped files, so its frames have no names. "
            "Use a core file that the kernel or gcore wrote."
        )
    if missing:
        remedy = (
            "Pass the container's root file system with --root, or give the program's new path "
            "if it was moved."
        )
        if root:
            remedy = (
                "Check that --root is the top directory of the exact image that ran. Pass the "
                "directories that were mounted into it with --lib-search-root."
            )
        verb = "is" if len(missing) == 1 else "are"
        warnings.append(
            f"{len(missing)} of the files that {core.path} needs {verb} "
            f"missing or from a different build. {remedy}"
        )
    elif root and {file.origin.route for file, _ in space.loads()} - {"memory"} == {"host"}:
        warnings.append(
            f"none of the binaries that {core.path} needs is under --root, so equal files on the "
            "host were used. For source lines, check that --root is the image's top directory."
        )
    if unverified := [module.path for module in result.modules if module.identity == "layout"]:
        warnings.append(
            f"the core file has no build ID for {', '.join(unverified)}. The files that were "
            "found match its layout, but names are only right if the process loaded those files."
        )
    return warnings
