"""Shortening C++ and Rust names, which run to thousands of characters."""

import re

_TOKEN = re.compile(
    r"\(anonymous namespace\)|\[abi:\w+\]|->"
    r"|\boperator(?: ?\(\)|<=>|<<=?|>>=?|[<>]=?|->\*?| [\w ]*\w)|[<>()]"
)
_QUALIFIERS = re.compile(r"(?<=\))(?: const| volatile| &&?)+")


def shorten(name: str) -> str:
    """Leave out template arguments, parameters, qualifiers and the return type."""
    if ("(" not in name and "<" not in name) or ".(" in name:  # Go's main.(*Server).Serve
        return name
    kept: list[str] = []
    depth = position = 0
    for token in _TOKEN.finditer(name):
        text = token[0]
        if depth == 0:
            kept.append(name[position : token.start()])
        if text in "<(":
            depth += 1
            if depth == 1:
                opening = token.start()
        elif text in ">)":
            depth -= 1
            if depth < 0:
                return name
            if depth == 0:
                kept.append(_elide(name[opening : token.end()], before=name[:opening]))
        elif depth == 0 and not text.startswith("["):
            kept.append("{anonymous}" if text.startswith("(") else text.replace(" ", "\0"))
        position = token.end()
    if depth:
        return name
    short = _QUALIFIERS.sub("", "".join(kept) + name[position:])
    head, parenthesis, tail = short.partition("(")
    if parenthesis and not head.endswith(" "):
        head = head.rpartition(" ")[2]  # the return type, which only templates spell out
    return (head + parenthesis + tail).replace("\0", " ")


def _elide(group: str, before: str) -> str:
    # Rust's "<Type as Trait>::method" and a JIT compiler's "f (file.js)" are part of the name.
    if len(group) == 2 or not before or before.endswith(" "):
        return group
    return f"{group[0]}…{group[-1]}"
