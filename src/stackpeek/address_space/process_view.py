"""Open a live process's memory and root directory, and convert paths to those that it sees."""

import os
import posixpath

from stackpeek.errors import PermissionDeniedError
from stackpeek.linux.maps import Mapping
from stackpeek.linux.memory import LiveMemory
from stackpeek.linux.process import LiveProcess
from stackpeek.linux.root import Root


class ProcessView:
    """A live process's memory and root directory, and the paths of its files inside that root.

    `memory` and `root` are None if we lack the permission, since symbolizing may work without them.
    `known_root` is reused if it is still the process's root. If `with_root` is false, no root is
    opened.
    """

    def __init__(self, process: LiveProcess, known_root: Root | None, with_root: bool) -> None:
        self.process = process
        self.memory: LiveMemory | None = None
        self.root: Root | None = None
        try:
            self.root = process.open_root() if with_root else None
            if self.root and known_root and known_root.identity() == self.root.identity():
                self.root = known_root  # open files keep their root, so share its descriptor
            self.memory = process.open_memory()
        except PermissionDeniedError:
            pass
        self._executable = (process.link("exe") or "").replace("\n", "\\012")
        # Under a plain chroot, the kernel prints paths relative to our root, not the process's.
        self._root_prefix = (process.link("root") or "").rstrip("/")

    def is_executable(self, mapping: Mapping) -> bool:
        """Return whether the mapping is of the process's main program, /proc/PID/exe."""
        return mapping.name == self._executable

    def _strip_root_prefix(self, path: str) -> str:
        return path[len(self._root_prefix) :] if path.startswith(self._root_prefix + "/") else path

    def mapped_path(self, mapping: Mapping) -> str:
        """Return the path of a mapped file as the process sees it.

        If the name in the memory map is ambiguous, choose the path that has the mapping's inode.
        """
        paths = [self._strip_root_prefix(spelling) for spelling in mapping.possible_paths()]
        if len(paths) > 1 and self.root is not None:
            for path in paths:
                try:
                    with self.root.open(path) as file:
                        if os.fstat(file.fd).st_ino == mapping.inode:
                            return path
                except OSError:
                    continue
        return paths[0]

    def absolute(self, path: str) -> str:
        """Make a path absolute, relative to the process's working directory and root."""
        if path.startswith("/"):
            return path
        return posixpath.join(self._strip_root_prefix(f"{self.process.link('cwd') or ''}/"), path)
