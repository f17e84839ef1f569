"""Settings and state that the ptrace sampler shares among all the processes that it samples.

The aggregator is the C++ object that unwinds samples and counts them by stack. The tracer thread is
the thread of ours that makes the ptrace calls.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from stackpeek import _core
from stackpeek.linux import syscalls
from stackpeek.linux.architecture import Architecture
from stackpeek.model.process import Frame
from stackpeek.model.profile import ThreadState
from stackpeek.profile.programs import ProgramTracker
from stackpeek.profile.settings import SamplingOptions

if TYPE_CHECKING:
    from stackpeek.profile.bpf.sampler import BpfSampler

_STOP_TIMEOUT = 0.1
_NO_TIMEOUT = 86400


class SamplerContext:
    """The shared sampling settings: which threads to sample, and whether and how to stop them.

    It also holds the aggregator that receives the samples, and records which stops have failed.
    """

    def __init__(
        self,
        aggregator: _core.SampleAggregator,
        programs: ProgramTracker,
        architecture: Architecture,
        intern_kernel_stack: Callable[[tuple[Frame, ...], ThreadState], int],
        options: SamplingOptions,
        bpf: "BpfSampler | None" = None,
    ) -> None:
        """Pass `bpf` if it samples the threads that are on a CPU.

        `intern_kernel_stack` returns the id under which the aggregator stores a kernel stack
        and the thread's state.
        """
        self.aggregator = aggregator
        self.programs = programs
        self.architecture = architecture
        self.intern_kernel_stack = intern_kernel_stack
        self.bpf = bpf
        self.include_blocked = options.idle
        self.native = options.native
        self.must_detach = False
        """Set when a thread did not stop in time. Only the tracer thread's exit detaches it."""
        self.stop_errors: dict[int, int] = {}
        """The errno for each PID whose threads cannot be stopped."""
        self.dropped_samples = 0
        """The number of samples that may have been in a library that was replaced."""
        self.unstopped_samples = 0
        """The number of samples without a stop, because one might have disturbed a system call."""
        self._stops_allowed = bpf is None and options.may_stop
        retryable = syscalls.retryable_syscalls(architecture)
        self.can_retry_syscalls = bool(retryable)
        """Whether a system call can be restarted if a stop makes it fail with EINTR."""
        register_layout = (
            architecture.prstatus[architecture.stack_pointer],
            architecture.prstatus_syscall_number,
            architecture.prstatus_syscall_result,
        )
        syscall_names = architecture.syscall_names.items()
        transfers = syscalls.transfer_syscalls(architecture)
        self._make_stop_rules = partial(_core.StopRules, register_layout, retryable, transfers)
        self.stop_rules = self._make_stop_rules(_STOP_TIMEOUT)
        self.ignorable_syscalls = [
            number for number, name in syscall_names if not options.idle and self._is_harmless(name)
        ]
        """The system calls that a stop cannot disturb. A thread blocked in one is skipped."""

    def begin_batch(self, may_time_out: bool) -> None:
        """Prepare for a batch of samples. Stops get a timeout only if `may_time_out`."""
        self.must_detach = False
        self.stop_rules = self._make_stop_rules(_STOP_TIMEOUT if may_time_out else _NO_TIMEOUT)

    def update_programs(self) -> None:
        """Let the program tracker do its work between samples, unless a stop is still pending.

        That work may block on a file, and a thread that stopped meanwhile would stay stopped.
        """
        if not self.must_detach:
            self.programs.do_periodic_work()

    def may_stop(self, pid: int) -> bool:
        """Return whether stops are enabled and the kernel has not refused them for this process."""
        return self._stops_allowed and pid not in self.stop_errors

    def _is_harmless(self, syscall: str) -> bool:
        """Return whether a stop never changes the result of this system call."""
        if self.can_retry_syscalls:
            return not syscalls.may_wait_for_all_bytes(syscall)
        return syscall in syscalls.RESTARTED_SYSCALLS
