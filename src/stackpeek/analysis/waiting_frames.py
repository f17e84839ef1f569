"""Recognize from a frame's function, file or library what its thread is waiting for.

A table of rules covers Python's locks and queues, MPI, NCCL, PyTorch, GPU drivers and OpenMP.
"""

import posixpath
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from stackpeek.analysis.own_code import origin_of
from stackpeek.model.process import Frame, Thread

Resource = Literal[
    "lock-or-queue",
    "child-process",
    "thread-or-future",
    "collective",
    "device",
    "gpu-driver",
    "network",
    "openmp-threads",
    "backward-thread",
    "reply",
    "work",
]


class _Rule(NamedTuple):
    """A pattern for the frames that wait for `resource`. Every non-empty condition must match."""

    resource: Resource
    file: str = ""
    """A regular expression to search for in the path of the source file."""
    functions: tuple[str, ...] = ()
    """Exact function names, without a class."""
    qualname: str = ""
    """A regular expression to search for in the qualified name, without its parameter list."""
    libraries: tuple[str, ...] = ()
    """Prefixes of a library's file name. These libraries wait by polling."""


_RULES = (
    # The standard library's blocking primitives. They loop, counting their timeouts down.
    _Rule("lock-or-queue", r"/(threading|[qQ]ueue|selectors|subprocess|multiprocessing/\w+)\.py$"),
    _Rule("child-process", r"/multiprocessing/(process|spawn)\.py$", ("join",)),
    _Rule("child-process", r"/multiprocessing/forkserver\.py$", ("main",)),
    _Rule("child-process", r"/subprocess\.py$", ("wait", "communicate")),
    _Rule("child-process", r"/torch/distributed/elastic/agent/"),
    _Rule("thread-or-future", r"/concurrent/futures/"),
    _Rule("thread-or-future", r"/threading\.py$", ("join", "_shutdown")),
    # Clients that read from a socket only when they expect a reply.
    _Rule("reply", r"/(http/client|xmlrpc/client|smtplib|ftplib|poplib|pymysql/connections)\.py$"),
    _Rule("reply", r"/httpcore/_(a?sync)/http11\.py$"),
    _Rule("reply", r"/ssl\.py$", ("do_handshake",)),
    # Long polls: requests that a server answers only when an event occurs.
    _Rule("work", r"\.py$", qualname=r"(?i)long_?poll|subscri|watch|listen|consume|\bb[lrz]\w*pop"),
    _Rule("work", r"\.py$", qualname=r"(?i)\b(xread\w*|blmove|get_?updates|dequeue\w*|idle)$"),
    _Rule("collective", r"(^|/)distributed_c10d\.py[^/]*$"),
    _Rule("collective", qualname=r"(?i)all_?(reduce|gather|to_?all)|reduce_?scatter|barrier"),
    _Rule("collective", qualname=r"(?i)finalize_backward|^(\w+ )?(p?mpi_|nccl|gloo::|c10d::)"),
    _Rule("collective", libraries=("libmpi", "libnccl", "librccl")),
    _Rule("device", qualname=r"(?i)synchronize|block_?(host_?)?until_?(ready|done)"),
    # These return at once, unless the device's queue is full or the copy waits for earlier work.
    _Rule("device", qualname=r"^(cuda|cu|hip)(Memcpy|Launch\w*Kernel|GraphLaunch)"),
    _Rule("backward-thread", qualname=r"^torch::autograd::ReadyQueue::pop"),
    # A thread in one of these may just as well be submitting work, or doing it.
    _Rule("gpu-driver", libraries=("libcuda", "libnvidia", "libamdhip", "libhsa")),
    _Rule("network", libraries=("libopen-pal", "libucp", "libuct", "libfabric")),
    _Rule("openmp-threads", libraries=("libgomp", "libomp", "libiomp")),
)
_POLLING_LIBRARIES = tuple(library for rule in _RULES for library in rule.libraries)
_GPU_WAIT: tuple[Resource, ...] = ("device", "gpu-driver")
_STOP_NAME = (
    r"(?i)stop|shut_?down|exit(?!code)|quit|terminat|halt|cancel|forever|interrupt|kill|abort"
    r"|getppid|closed|closing|keep_?(alive|going|running)|never|sig(int|term|nal)|(running|active)(_flag)?$"
)
_RESULT_NAME = r"(?i)(done|ready|complete|completed|finished)$"


def is_stop_request(name: str) -> bool:
    """Return whether a flag or event with this name asks a program to end, as `shutdown` does.

    A program that waits for such a request is idle.
    """
    return bool(re.search(_STOP_NAME, name)) and not re.search(_RESULT_NAME, name)


def waits_for(frame: Frame, *resources: Resource) -> bool:
    """Return whether a thread with this frame on its stack waits for one of `resources`."""
    return _matches(resources, frame.name, frame.qualname, frame.file, frame.module)


def waits_for_peers(frames: Sequence[Frame]) -> bool:
    """Return whether a stack ends in a wait for other ranks, or for a device that waits for them.

    Only library code counts, since the program's own functions may have any name.
    """
    for frame in reversed(frames):
        if frame.kind == "python" and origin_of(frame.file) == "own":
            return False
        is_library = frame.kind == "native" or origin_of(frame.file) == "package"
        if is_library and waits_for(frame, "collective", "device", "network"):
            return True
    return False


def waits_for_gpu(thread: Thread) -> bool:
    """Return whether a thread is in a GPU's driver, in a call that waits for earlier kernels."""
    native = [frame for frame in thread.frames if frame.kind == "native"]
    return all(any(waits_for(f, kind) for f in native) for kind in _GPU_WAIT)


def is_in_polling_library(frame: Frame) -> bool:
    """Return whether the frame is in a library that busy-waits, such as a GPU driver or MPI."""
    return posixpath.basename(frame.module or "").startswith(_POLLING_LIBRARIES)


@lru_cache(maxsize=4096)
def _matches(
    resources: tuple[Resource, ...],
    name: str | None,
    qualname: str | None,
    file: str | None,
    module: str | None,
) -> bool:
    function = (qualname or name or "").partition("(")[0]
    library = posixpath.basename(module or file or "")
    return any(
        (not rule.file or re.search(rule.file, file or ""))
        and (not rule.functions or name in rule.functions)
        and (not rule.qualname or re.search(rule.qualname, function))
        and (not rule.libraries or library.startswith(rule.libraries))
        for rule in _RULES
        if rule.resource in resources
    )
