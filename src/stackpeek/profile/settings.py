"""What a profile or a trace is of."""

from typing import Literal, NamedTuple


class Scope(NamedTuple):
    """Whatever these processes start from now on belongs too."""

    pids: tuple[int, ...] = ()
    children: bool = False
    """Whether the descendants that they have already do."""
    cgroup: str | None = None
    everything: bool = False
    command: tuple[str, ...] = ()
    diverts_output: bool = False


class Settings(NamedTuple):
    rate: int = 99
    sampler: Literal["auto", "bpf", "ptrace"] = "auto"
    event: str = "cpu"
    may_stop: bool = True
    idle: bool = False
    gil: bool = False
    threads: bool = False
    native: bool = True
    fold: bool = True
    keeps_moments: bool = False
