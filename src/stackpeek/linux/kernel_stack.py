"""Read the kernel stack of a blocked thread from /proc.

Frames that say nothing about the wait, such as system call entry and the scheduler, are marked as
`plumbing`.
"""

import os
import re
from functools import lru_cache

from stackpeek.errors import StackpeekError
from stackpeek.linux.process import LiveProcess
from stackpeek.model.process import Frame

# A line of /proc/PID/stack: "[<0>] function+0x1f/0x40 [module]"
_STACK_LINE = re.compile(r"\] (\w[\w.]*)\+\S+(?: \[(\w+))?")
# The prefixes of the entry and scheduler functions that appear in every stack.
_ENTRY_OR_SCHEDULER = (
    *("entry_", "do_syscall_", "x64_sys_call", "exc_", "asm_exc_", "ret_from_"),
    *("el0", "do_el0_svc", "invoke_syscall", "__switch_to", "schedule", "_schedule", "__schedule"),
    *("__x64_sys_", "__arm64_sys_", "__se_sys_", "__do_sys_", "ksys_"),
)


class KernelStackReader:
    """Reads the kernel stacks of one process's threads.

    The full stack needs CAP_SYS_ADMIN. Without it, /proc/PID/wchan provides a single frame.
    """

    def __init__(self, process: LiveProcess) -> None:
        self._process = process
        self._is_denied = False

    def read(self, tid: int) -> tuple[Frame, ...]:
        """Return the thread's kernel frames, outermost first."""
        symbols = [] if self._is_denied else _STACK_LINE.findall(self._read_stack_file(tid))
        if not symbols:
            name = os.fsdecode(self._process.read_thread_file(tid, "wchan") or b"0")
            symbols = [] if name == "0" else [(name, "")]
        return tuple(kernel_frame(*symbol) for symbol in reversed(symbols))

    def _read_stack_file(self, tid: int) -> str:
        try:
            return os.fsdecode(self._process.read_thread_file(tid, "stack") or b"")
        except StackpeekError:
            self._is_denied = True
            return ""


@lru_cache(maxsize=1024)
def kernel_frame(symbol: str, module: str) -> Frame:
    """Return the frame for a kernel symbol. `module` is empty for code in the kernel image."""
    name = symbol.partition(".")[0]  # drop compiler suffixes such as .constprop.0
    is_plumbing = name.startswith(_ENTRY_OR_SCHEDULER)
    return Frame("kernel", name, module=module or "kernel", plumbing=is_plumbing)
