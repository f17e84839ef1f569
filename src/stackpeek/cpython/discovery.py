"""Finding the interpreter in a process."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from stackpeek import _core
from stackpeek.cpython.objects import ObjectReader, word
from stackpeek.cpython.runtime import Runtime
from stackpeek.cpython.tables import LAYOUTS, PUBLISHED
from stackpeek.linux.maps import Mapping
from stackpeek.linux.memory import Memory
from stackpeek.objects.object_file import ObjectFile
from stackpeek.objects.spaces.live import LiveSpace

_DEBUG_OFFSETS_COOKIE = b"xdebugpy"
_RELEASE_LEVELS = {0xA: "a", 0xB: "b", 0xC: "rc"}


class Python(NamedTuple):
    """With no `runtime`, `obstacle` says why its frames cannot be read."""

    version: str | None
    runtime: Runtime | None
    obstacle: str | None = None


def find_python(space: LiveSpace, memory: Memory) -> Python | None:
    found = None
    for file, bias in _candidates(space):
        python = _inspect(file, bias, memory)
        # A process may load a second libpython and never start it.
        if python and python.runtime and python.runtime.interpreters():
            return python
        found = found or python
    return found


def _candidates(space: LiveSpace) -> Iterator[tuple[ObjectFile, int]]:
    """Any module may hold the interpreter. Trying the likely ones first spares opening the rest."""

    def is_unlikely(mapping: Mapping) -> bool:
        name = posixpath.basename(mapping.name)
        return not (space.view.is_executable(mapping) or name.startswith(("python", "libpython")))

    code = sorted((mapping for mapping in space.mappings if mapping.executable), key=is_unlikely)
    seen = set()
    for load in map(space.load_of, code):
        if load and load not in seen:
            seen.add(load)
            yield load


def _address_of(file: ObjectFile, name: bytes) -> int | None:
    try:
        for table in filter(None, (file.binary.exported_symbols, file.binary.full_symbols)):
            for _, start, _, _ in table.named(name):
                return start
    except _core.CorruptError:
        pass
    return None


def _inspect(file: ObjectFile, bias: int, memory: Memory) -> Python | None:
    # A program that only links to libpython may hold a copy of a variable, but not of the code.
    if _address_of(file, b"Py_GetVersion") is None:
        return None
    runtime, version_at = _address_of(file, b"_PyRuntime"), _address_of(file, b"Py_Version")
    if runtime is None or version_at is None:
        return Python(None, None, _unsupported("a Python older than 3.11"))
    number = word(memory.read(bias + version_at, 4), 0, 4)
    release = (number >> 24, number >> 16 & 0xFF)
    version = f"{release[0]}.{release[1]}.{number >> 8 & 0xFF}"
    if level := _RELEASE_LEVELS.get(number >> 4 & 0xF):
        version += f"{level}{number & 0xF}"
    if release not in LAYOUTS:
        return Python(version, None, _unsupported(f"Python {version}"))
    layout = LAYOUTS[release]
    if release in PUBLISHED:
        block = memory.read(bias + runtime, 4096)
        published = {name: word(block, at) for name, at in PUBLISHED[release].items()}
        if published.pop("free_threaded"):
            return Python(version, None, _unsupported(f"the free-threaded Python {version}"))
        layout = layout._replace(**published)
        if not block.startswith(_DEBUG_OFFSETS_COOKIE) or not _is_plausible(published):
            return Python(version, None, f"the state of Python {version} is damaged")
    return Python(version, Runtime(ObjectReader(memory.read, layout), bias + runtime, file))


def _is_plausible(offsets: dict[str, int]) -> bool:
    """They come from the target, and decide how much we read and where we look in it."""
    size = offsets["frame_size"]
    in_frame = ("frame_previous", "frame_code", "frame_instruction")
    return (
        max(offsets.values()) < 1 << 20
        and offsets["frame_owner"] < size < 1024
        and all(offsets[name] + 8 <= size for name in in_frame)
    )


def _unsupported(what: str) -> str:
    (_, first), (_, last) = min(LAYOUTS), max(LAYOUTS)
    return f"it runs {what}, and stackpeek reads CPython 3.{first} to 3.{last} with a GIL"
