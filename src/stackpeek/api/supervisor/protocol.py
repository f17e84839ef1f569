"""The messages and signals between the front process of `stackpeek run` and its watcher."""

import signal
from typing import Literal, NamedTuple

DEFAULT_SECONDS = 300
"""How long a command must be stuck before it is diagnosed."""
DUMP_REQUEST = signal.SIGRTMAX
"""The signal that asks the watcher for a last dump."""
DUMP_TIMEOUT = 1.8
"""How long the front process waits for that dump, before it passes SIGTERM on."""

Message = Literal["dumped", "kill", "done"]
"""The watcher has taken the last dump, wants the command ended, or has given up."""


class RunOptions(NamedTuple):
    """The flags of `stackpeek run`."""

    seconds: float
    kill: bool
    directory: str | None
