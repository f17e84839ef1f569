"""Find out why a process hangs, and what it is doing, from outside its container.

The names in `__all__` here and in `stackpeek.bcc` are the whole public API. The rest may change.
"""

from typing import TYPE_CHECKING

from stackpeek.errors import (
    BadAddressError,
    BadFileError,
    NoSuchProcessError,
    PermissionDeniedError,
    StackpeekError,
    StackpeekWarning,
    TimedOutError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from stackpeek.api.cores import dump_core
    from stackpeek.api.diagnosis import diagnose
    from stackpeek.api.doctor import DoctorReport, doctor
    from stackpeek.api.dumps import dump
    from stackpeek.api.listing import processes
    from stackpeek.api.logs import LogPart, symbolize_log
    from stackpeek.api.pids import host_pid, namespace_pid
    from stackpeek.api.profiles import Profile
    from stackpeek.api.recorder import Recorder, record
    from stackpeek.api.report import Report
    from stackpeek.api.run import run
    from stackpeek.api.saved import load
    from stackpeek.api.source import Source
    from stackpeek.api.symbolizer import Symbolizer, Watch
    from stackpeek.api.tracing import Trace, trace
    from stackpeek.api.watchdog import Watchdog, watchdog
    from stackpeek.model.doctor import Feature, ProgramModules
    from stackpeek.model.finding import Finding, Party
    from stackpeek.model.process import (
        Container,
        Crash,
        ExitedChild,
        Frame,
        LoopCounter,
        Process,
        Progress,
        RaisedException,
        Task,
        Thread,
        Variable,
        Wait,
    )
    from stackpeek.model.profile import (
        CodeSegment,
        Function,
        Rank,
        RankBalance,
        RankDeviation,
        Stack,
        TimelineEntry,
        TraceEvent,
    )
    from stackpeek.model.report import Divergence, Failure, Group, Member, Verdict
    from stackpeek.model.symbols import Definition, InlinedCall, Miss, Module, Symbol
    from stackpeek.model.targets import ClusterOptions
    from stackpeek.model.wait import (
        AwaitedLock,
        AwaitedObject,
        FileDescriptor,
        HeldObject,
        RelatedProcess,
    )

__version__ = "0.2.0"

__all__ = [
    "AwaitedLock",
    "AwaitedObject",
    "BadAddressError",
    "BadFileError",
    "ClusterOptions",
    "CodeSegment",
    "Container",
    "Crash",
    "Definition",
    "Divergence",
    "DoctorReport",
    "ExitedChild",
    "Failure",
    "Feature",
    "FileDescriptor",
    "Finding",
    "Frame",
    "Function",
    "Group",
    "HeldObject",
    "InlinedCall",
    "LogPart",
    "LoopCounter",
    "Member",
    "Miss",
    "Module",
    "NoSuchProcessError",
    "Party",
    "PermissionDeniedError",
    "Process",
    "Profile",
    "ProgramModules",
    "Progress",
    "RaisedException",
    "Rank",
    "RankBalance",
    "RankDeviation",
    "Recorder",
    "RelatedProcess",
    "Report",
    "Source",
    "Stack",
    "StackpeekError",
    "StackpeekWarning",
    "Symbol",
    "Symbolizer",
    "Task",
    "Thread",
    "TimedOutError",
    "TimelineEntry",
    "Trace",
    "TraceEvent",
    "UnsupportedError",
    "Variable",
    "Verdict",
    "Wait",
    "Watch",
    "Watchdog",
    "diagnose",
    "doctor",
    "dump",
    "dump_core",
    "host_pid",
    "load",
    "namespace_pid",
    "processes",
    "record",
    "run",
    "symbolize_log",
    "trace",
    "watchdog",
]

# These are imported on first use, so that each command loads only the modules that it needs.
_LAZY_NAMES = {
    "api.cores": ("dump_core",),
    "api.diagnosis": ("diagnose",),
    "api.doctor": ("DoctorReport", "doctor"),
    "api.dumps": ("dump",),
    "api.listing": ("processes",),
    "api.logs": ("LogPart", "symbolize_log"),
    "api.pids": ("host_pid", "namespace_pid"),
    "api.profiles": ("Profile",),
    "api.recorder": ("Recorder", "record"),
    "api.report": ("Report",),
    "api.run": ("run",),
    "api.saved": ("load",),
    "api.source": ("Source",),
    "api.symbolizer": ("Symbolizer", "Watch"),
    "api.tracing": ("Trace", "trace"),
    "api.watchdog": ("Watchdog", "watchdog"),
    "model.profile": (
        "CodeSegment",
        "Function",
        "Rank",
        "RankBalance",
        "RankDeviation",
        "Stack",
        "TimelineEntry",
        "TraceEvent",
    ),
    "model.process": (
        *("Container", "Crash", "Frame", "Process", "Progress", "Task", "Thread", "Variable"),
        *("ExitedChild", "LoopCounter", "RaisedException"),
    ),
    "model.doctor": ("Feature", "ProgramModules"),
    "model.finding": ("Finding", "Party"),
    "model.report": ("Divergence", "Failure", "Group", "Member", "Verdict"),
    "model.symbols": ("Definition", "InlinedCall", "Miss", "Module", "Symbol"),
    "model.wait": (
        "AwaitedLock",
        "AwaitedObject",
        "FileDescriptor",
        "HeldObject",
        "RelatedProcess",
        "Wait",
    ),
    "model.targets": ("ClusterOptions",),
}
_LAZY = {name: module for module, names in _LAZY_NAMES.items() for name in names}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'stackpeek' has no attribute {name!r}")
        globals()[name] = getattr(__import__(f"stackpeek.{_LAZY[name]}", fromlist=[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})
