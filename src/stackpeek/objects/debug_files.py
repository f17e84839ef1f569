"""Finding the separate debug file of a stripped binary."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from stackpeek.errors import BadFileError
from stackpeek.linux.root import Root
from stackpeek.objects.binary import Binary, FileBinary
from stackpeek.objects.context import SYSTEM_DEBUG_DIR, Context
from stackpeek.objects.elf import Elf, c_string


class DebugFile(NamedTuple):
    binary: Binary
    path: str


class _DebugLink(NamedTuple):
    name: str
    checksum: int


def build_id_path(build_id: str) -> str:
    return f".build-id/{build_id[:2]}/{build_id[2:]}"


def host_debug_roots(context: Context) -> Iterator[tuple[Root, str]]:
    """Each debug folder as a root of its own, which no name from a target can leave."""
    for folder in context.host_debug_dirs:
        try:
            yield Root(folder), folder.rstrip("/")
        except OSError:
            continue


def find_debug_file(
    binary: Binary, path: str, root: Root | None, context: Context
) -> DebugFile | None:
    """Look under the binary's own `root`, where it lies at `path`, and then on the host."""
    link = _read_debug_link(binary.elf)
    refusals = []
    symbols_only = None
    for place, name, shown in _candidates(binary.elf.build_id, link, path, root, context):
        try:
            with place.open(name) as file:
                candidate = context.cache.load(file)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            refusals.append(f"{shown} cannot be opened ({error.strerror})")
            continue
        except BadFileError as error:
            refusals.append(f"{shown} {error}")
            continue
        if candidate is binary:
            continue
        if not _belongs_to(binary.elf, link, candidate):
            refusals.append(f"{shown} is from another build")
        elif candidate.has_dwarf:
            return DebugFile(candidate, shown)
        elif candidate.full_symbols is not None:
            symbols_only = symbols_only or DebugFile(candidate, shown)
        elif candidate.faults:
            refusals.append(f"{shown} {candidate.faults[0]}")
    if refusals and symbols_only is None:
        context.warn(f"{path} has no debug file: {refusals[0]}. Install the one of this build.")
    return symbols_only


def _read_debug_link(elf: Elf) -> _DebugLink | None:
    section = elf.section(".gnu_debuglink")
    if section is None:
        return None
    data = bytes(elf.read(section.offset, min(section.size, 4096)))
    return _DebugLink(c_string(data[:-4]), int.from_bytes(data[-4:], "little"))


def _candidates(
    build_id: str | None, link: _DebugLink | None, path: str, root: Root | None, context: Context
) -> Iterator[tuple[Root, str, str]]:
    """Each as (root, path under it, path to show)."""
    folder = posixpath.dirname(path)
    by_id = [f"/{build_id_path(build_id)}.debug"] if build_id else []
    by_link = [posixpath.join(folder, link.name)] if link else []
    if root is not None:
        names = [SYSTEM_DEBUG_DIR + name for name in by_id] + by_link
        if link:
            names += [f"{folder}/.debug/{link.name}", SYSTEM_DEBUG_DIR + by_link[0]]
        yield from ((root, name, name) for name in names)
    # A build-ID entry may be a symlink that leaves its folder. No target chooses where to.
    for host_folder in context.host_debug_dirs:
        yield from ((Root("/"), host_folder + name, host_folder + name) for name in by_id)
    for place, shown in host_debug_roots(context):
        for name in [*by_link, f"/{link.name}"] if link else []:
            yield place, name, shown + name


def _belongs_to(elf: Elf, link: _DebugLink | None, candidate: FileBinary) -> bool:
    if elf.build_id and candidate.elf.build_id:
        return elf.build_id == candidate.elf.build_id
    from isal import isal_zlib

    return link is not None and isal_zlib.crc32(candidate.content) == link.checksum
