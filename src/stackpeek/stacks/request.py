"""What a dump is asked to show, and what it may do for that."""

from typing import Literal, NamedTuple

Stops = Literal["needed", "all", "never"]


class Request(NamedTuple):
    native: bool = True
    locals: bool = False
    tasks: bool = False
    stops: Stops = "needed"
    is_repeated: bool = False
