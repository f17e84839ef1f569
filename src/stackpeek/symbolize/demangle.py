"""Readable names for C++ and Rust symbols."""

import re
from collections.abc import Callable
from functools import cache, lru_cache

from stackpeek.symbolize.expansion import is_safe_to_demangle

_MANGLED = ("_Z", "_R")
_LONGEST = 1 << 14
_LONGEST_READABLE = 1 << 20
_RUST_LEGACY = r"(.*)::h[0-9a-f]{16}( \(\..*\))?"
_RUST_ESCAPE = r"(?:^|(?<=::))_(?=\$)|\$(\w+?)\$|\.\."
_RUST_ESCAPES = {
    "SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ",",
}  # fmt: skip
_CLONE_TAGS = (
    r"(?<=.)(?:\.(?:abi0|cold|constprop|isra|llvm|localalias|lto_priv|part|__uniq)(?:\.\d+)?)+$"
)


@lru_cache(maxsize=1 << 16)
def function_name(symbol: str) -> str:
    """The name in the source: a compiler tags the copies and pieces that it makes of a function."""
    if symbol.endswith(("$plt", "$pltgot")):
        return demangle(symbol.rpartition("$")[0]) + "@plt"
    if "." in symbol and len(symbol) <= _LONGEST:  # the pattern is tried at each place
        symbol = re.sub(_CLONE_TAGS, "", symbol)
        if symbol.startswith(_MANGLED):  # LLVM numbers the copies that LTO brings together
            symbol = re.sub(r"\.\d+$", "", symbol)
    return demangle(symbol)


@cache
def _demangler() -> Callable[[str], str | None]:
    import pycxxfilt

    return pycxxfilt.demangle


def demangle(name: str) -> str:
    """A name that is not mangled, or not validly, or too long, comes back as it is."""
    if not name.startswith(_MANGLED) or len(name) > _LONGEST:
        return name
    if not is_safe_to_demangle(name):
        return name
    try:
        readable = _demangler()(name) or name
    except ValueError:
        return name
    if len(readable) > _LONGEST_READABLE:
        return name
    # Rust's older scheme is C++'s, with a hash at the end and punctuation spelled out.
    if "17h" in name and (legacy := re.fullmatch(_RUST_LEGACY, readable)):
        return re.sub(_RUST_ESCAPE, _unescape, legacy[1])
    return readable


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    if code is None:
        return "::" if match[0] == ".." else ""
    if re.fullmatch("u[0-9a-f]{1,5}", code):
        return chr(int(code[1:], 16))
    return _RUST_ESCAPES.get(code, match[0])
