"""Checking the arguments that the public functions share."""

import operator
import os
from collections.abc import Callable, Iterable

from stackpeek.errors import BadAddressError, BadFileError, StackpeekWarning
from stackpeek.objects.binary import BinaryCache
from stackpeek.objects.context import Context

PathName = str | os.PathLike[str]


def _warn(message: str) -> None:
    import warnings

    from stackpeek.formats.terminal import printable

    warnings.warn(printable(message), StackpeekWarning, stacklevel=1)


def make_context(
    debug_dirs: Iterable[PathName],
    debug_info: bool,
    on_warning: Callable[[str], None] | None = None,
) -> Context:
    if isinstance(debug_dirs, str | os.PathLike):
        debug_dirs = [debug_dirs]
    folders = tuple(os.path.abspath(folder) for folder in debug_dirs)
    for folder in folders:
        if not os.path.isdir(folder):
            raise BadFileError(f"{folder} is not a folder. Name one that holds debug files.")
    return Context(BinaryCache(), on_warning or _warn, folders, debug_info)


def checked_addresses(addresses: Iterable[int]) -> list[int]:
    try:
        numbers = list(map(operator.index, addresses))
    except TypeError as error:
        raise BadAddressError(f"addresses must be a list of integers: {error}.") from None
    if numbers and (min(numbers) < 0 or max(numbers) >> 64):
        wrong = next(number for number in numbers if number < 0 or number >> 64)
        raise BadAddressError(f"{wrong:#x} is not an address. Give one from 0 to 2**64 - 1.")
    return numbers
