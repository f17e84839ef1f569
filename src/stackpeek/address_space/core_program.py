"""Match the program that the user names for a core file to one of the files that the core maps.

The user names what was run, which is often not the executable of the process. It may be a script,
a link, a command in PATH, a path inside a container, or a program that ld.so was asked to load.
"""

import os
import posixpath
import shutil
from collections.abc import Iterator
from contextlib import suppress

from stackpeek.address_space.core_file_resolver import is_mapped_file, read_build_id
from stackpeek.errors import BadFileError
from stackpeek.linux.maps import Mapping
from stackpeek.linux.root import Root
from stackpeek.objects.context import SymbolContext
from stackpeek.objects.core.file import CoreFile
from stackpeek.objects.debug.search import FileSearch
from stackpeek.objects.elf.headers import MAGIC
from stackpeek.objects.locations import FileLocation

_CONTAINER_PATH = ("/usr/local/bin", "/usr/bin", "/bin")


def match_program(
    given: str,
    core: CoreFile,
    files: list[list[Mapping]],
    executable: Mapping | None,
    root: Root | None,
    context: SymbolContext,
) -> tuple[Mapping, FileLocation] | None:
    """Return a mapping of the program `given` and its file, or None if it is a script.

    `files` has the mappings of each mapped file. Raise BadFileError if `given` is none of them.
    """
    own = [mappings for mappings in files if executable and mappings[0].name == executable.name]
    search = FileSearch(context.cache)
    locations = list(_locations(given, root))
    for found in search.matches(locations, lambda _: True):
        for mappings in (*own, *files):
            if is_mapped_file(found.binary, core, mappings):
                return mappings[0], found.location
        search.rejections.append(f"{found.location} is from another build than the one needed")
    # The core names the script's interpreter, which is then searched for like any library.
    if any(_is_script(location, core) for location in locations):
        return None
    cause = search.rejections[0] if search.rejections else "there is no such file"
    expected = own[0][0].possible_paths()[0] if own else "the program that crashed"
    if build_id := own and read_build_id(core, own[0]):
        expected += f" with build ID {build_id}"
    raise BadFileError(
        f"{given} is not the program of {core.path}: {cause}. "
        f"Give {expected}, or omit the program argument."
    )


def _locations(given: str, root: Root | None) -> Iterator[FileLocation]:
    """Yield the files that the user may mean: on the host, and under the process's root."""
    host, is_command = Root("/"), "/" not in given
    with suppress(OSError):  # the working directory may be gone
        path = posixpath.join(os.getcwd(), given) if given[:1] != "/" else given
        yield FileLocation(host, path)
        # A link in an unpacked image, such as a virtual environment's python, points inside it.
        parts = path.split("/")
        for count in range(2, len(parts)) if root else ():
            if root and Root("/".join(parts[:count])).identity() == root.identity():
                yield FileLocation(root, "/" + "/".join(parts[count:]))
    if root is not None:
        directories = _CONTAINER_PATH if is_command else ("/",)
        yield from (FileLocation(root, posixpath.join(d, given)) for d in directories)
    if is_command and (command := shutil.which(given)):
        yield FileLocation(host, os.path.abspath(command))


def _is_script(location: FileLocation, core: CoreFile) -> bool:
    """Return whether a file has a `#!` line, or is not a binary and is in the command line."""
    try:
        with location.root.open(location.path) as file:
            start = os.pread(file.fd, len(MAGIC), 0)
    except OSError:
        return False
    arguments = map(posixpath.basename, core.notes.arguments.split())
    is_argument = posixpath.basename(location.path) in arguments
    return start.startswith(b"#!") or (start != MAGIC and is_argument)
