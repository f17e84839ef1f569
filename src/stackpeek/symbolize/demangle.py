"""Readable names for C++ and Rust symbols."""

import re
from functools import lru_cache

from stackpeek.symbolize.expansion import is_safe_to_demangle

_MANGLED = ("_Z", "_R")
_LONGEST = 1 << 14
_LONGEST_READABLE = 1 << 20
_RUST_LEGACY = re.compile(r"(.*)::h[0-9a-f]{16}( \(\..*\))?")
_RUST_ESCAPE = re.compile(r"(?:^|(?<=::))_(?=\$)|\$(\w+?)\$|\.\.")
_RUST_ESCAPES = {
    "SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ",",
}  # fmt: skip
_CLONE_TAGS = re.compile(
    r"(?<=.)(?:\.(?:abi0|cold|constprop|isra|llvm|localalias|lto_priv|part|__uniq)(?:\.\d+)?)+$"
)


@lru_cache(maxsize=1 << 16)
def function_name(symbol: str) -> str:
    """The name in the source: a compiler tags the copies and pieces that it makes of a function."""
    if symbol.endswith(("$plt", "$pltgot")):
        return demangle(symbol.rpartition("$")[0]) + "@plt"
    if "." in symbol and len(symbol) <= _LONGEST:  # the pattern is tried at each place
        symbol = _CLONE_TAGS.sub("", symbol)
        if symbol.startswith(_MANGLED):  # LLVM numbers the copies that LTO brings together
            symbol = re.sub(r"\.\d+$", "", symbol)
    return demangle(symbol)


def demangle(name: str) -> str:
    """A name that is not mangled, or not validly, or too long, comes back as it is."""
    if not name.startswith(_MANGLED) or len(name) > _LONGEST:
        return name
    import pycxxfilt

    if not is_safe_to_demangle(name):
        return name
    try:
        readable = pycxxfilt.demangle(name) or name
    except ValueError:
        return name
    if len(readable) > _LONGEST_READABLE:
        return name
    # Rust's older scheme is C++'s, with a hash at the end and punctuation spelled out.
    if "17h" in name and (legacy := _RUST_LEGACY.fullmatch(readable)):
        return _RUST_ESCAPE.sub(_unescape, legacy[1])
    return readable


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    if code is None:
        return "::" if match[0] == ".." else ""
    if re.fullmatch("u[0-9a-f]{1,5}", code):
        return chr(int(code[1:], 16))
    return _RUST_ESCAPES.get(code, match[0])
