"""Turn the kernel part of a sample into frames.

A sample from BPF has kernel addresses. One from /proc has an ID in their place, which stands for
frames that have names already, and for the state that the thread was in.
"""

from collections.abc import Iterable, Sequence

from stackpeek.linux.kernel_stack import kernel_frame
from stackpeek.model.process import Frame
from stackpeek.model.profile import ThreadState
from stackpeek.model.symbols import Miss
from stackpeek.objects.kernel import KallsymsExcerpts
from stackpeek.profile.frames import profile_frame

_MIN_KERNEL_ADDRESS = 1 << 63
# The kernel functions that call our own BPF program or that it calls, and how far down they can be.
_BPF_FUNCTIONS = ("bpf_trace_run", "__bpf_trace_", "bpf_get_stack", "__traceiter_")
_MAX_BPF_FRAMES = 6


class KernelStacks:
    """The kernel frames of one profile or trace. Create it when sampling starts."""

    def __init__(self, procfs: str, for_profile: bool) -> None:
        self._for_profile = for_profile
        self._kallsyms = KallsymsExcerpts(procfs)
        self._frames: dict[int, Frame] = {}
        self._interned: list[tuple[tuple[Frame, ...], ThreadState]] = []
        self._ids: dict[tuple[tuple[Frame, ...], ThreadState], int] = {}

    def preload(self) -> None:
        """Read the kernel's symbols now, so that each fork that symbolizes a batch need not."""
        list(self._kallsyms.find(()))

    def intern(self, frames: tuple[Frame, ...], state: ThreadState) -> int:
        """Return the ID that a sample from /proc carries in place of kernel addresses."""
        key = frames, state
        if key not in self._ids:
            self._ids[key] = len(self._interned)
            self._interned.append(key)
        return self._ids[key]

    def symbolize(self, stacks: Iterable[Sequence[int]]) -> None:
        """Look up the new addresses of these stacks in one batch."""
        addresses = {address for stack in stacks if stack for address in _instructions(stack)}
        if new := {a for a in addresses - self._frames.keys() if a >= _MIN_KERNEL_ADDRESS}:
            for address, found in self._kallsyms.find(new):
                if isinstance(found, Miss):
                    frame = Frame("kernel", None, address=address, module="kernel", miss=found)
                    frame = profile_frame(frame, found) if self._for_profile else frame
                else:
                    frame = kernel_frame(found.name, found.module)
                self._frames[address] = frame

    def frames(self, stack: Sequence[int]) -> Sequence[Frame]:
        """Return a symbolized stack's frames, outermost first, without those of our BPF program."""
        if stack[0] < _MIN_KERNEL_ADDRESS:
            return self._interned[stack[0]][0]
        frames = [self._frames[address] for address in _instructions(stack)]
        # Our program has no symbol, but its callers have theirs.
        names = enumerate((frame.name or "" for frame in frames[:_MAX_BPF_FRAMES]), 1)
        ours = max((count for count, name in names if name.startswith(_BPF_FUNCTIONS)), default=0)
        return frames[ours:][::-1]

    def state(self, stack: Sequence[int]) -> ThreadState:
        """Return what the thread of a sample with this kernel stack was doing."""
        is_interned = stack and stack[0] < _MIN_KERNEL_ADDRESS
        return self._interned[stack[0]][1] if is_interned else "running"


def _instructions(kernel_stack: Sequence[int]) -> list[int]:
    """Return the addresses to symbolize. All but the first are return addresses."""
    return [kernel_stack[0], *(address - 1 for address in kernel_stack[1:])]
