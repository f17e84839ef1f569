"""From the host, see exactly what a process in a container is doing.

The names in `__all__` here and in `stackpeek.bcc` are the whole public API. All else may change.
"""

from typing import TYPE_CHECKING

from stackpeek.errors import (
    BadAddressError,
    BadFileError,
    NoSuchProcessError,
    PermissionDeniedError,
    StackpeekError,
    StackpeekWarning,
    UnsupportedError,
)
from stackpeek.model import (
    Definition,
    Failure,
    Frame,
    InlinedCall,
    Miss,
    Module,
    Process,
    Report,
    Symbol,
    Thread,
    Wait,
)

if TYPE_CHECKING:
    from stackpeek.api.dumps import dump
    from stackpeek.api.pids import host_pid, namespace_pid
    from stackpeek.api.source import Source
    from stackpeek.api.symbolizer import Symbolizer, Watch

__version__ = "0.1.0"

__all__ = [
    "BadAddressError",
    "BadFileError",
    "Definition",
    "Failure",
    "Frame",
    "InlinedCall",
    "Miss",
    "Module",
    "NoSuchProcessError",
    "PermissionDeniedError",
    "Process",
    "Report",
    "Source",
    "StackpeekError",
    "StackpeekWarning",
    "Symbol",
    "Symbolizer",
    "Thread",
    "UnsupportedError",
    "Wait",
    "Watch",
    "dump",
    "host_pid",
    "namespace_pid",
]

# Start-up is part of every command, so each loads only the layers that it uses.
_LAZY = {
    "dump": "dumps",
    "host_pid": "pids",
    "namespace_pid": "pids",
    "Source": "source",
    "Watch": "symbolizer",
    "Symbolizer": "symbolizer",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'stackpeek' has no attribute {name!r}")
        globals()[name] = getattr(__import__(f"stackpeek.api.{_LAZY[name]}", fromlist=[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})
