"""Safely open paths that an untrusted process chose.

The open must not escape that process's root directory, block, or activate a device. A path through
/proc/PID/root is not enough, because an absolute symlink in it resolves against our own root.
"""

import errno
import os
import stat

from stackpeek.linux.descriptor import Descriptor, open_path, read_file

_MAX_SYMLINKS = 40
_MAX_PATH_LENGTH = 4096


class CopiedFile(Descriptor):
    """An in-memory copy, made by `root_server`, of a file on a FUSE mount that we cannot read.

    Large code sections are not copied, and read as zeros.
    """

    __slots__ = ("original",)

    def __init__(self, number: int, device: int, inode: int) -> None:
        super().__init__(number)
        self.original = (device, inode)


def file_identity(file: Descriptor) -> tuple[int, int]:
    """Return the device and inode number of an open file or, for a copy, of its original."""
    if isinstance(file, CopiedFile):
        return file.original
    info = os.fstat(file.fd)
    return info.st_dev, info.st_ino


def open_regular(path: str, relative_to: Descriptor | None = None) -> Descriptor:
    """Open a regular file for reading, following symlinks as the kernel does."""
    with open_path(path, os.O_PATH, relative_to) as handle:
        return _reopen_if_regular(handle)


def _reopen_if_regular(handle: Descriptor) -> Descriptor:
    # Opening with O_PATH reaches no device driver and no FIFO, and pins the inode that is checked.
    if not stat.S_ISREG(os.fstat(handle.fd).st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")
    # Without O_NONBLOCK, the open would wait if the file's owner holds a lease on it.
    return open_path(f"/proc/self/fd/{handle.fd}", os.O_RDONLY | os.O_NONBLOCK)


class Root:
    """An open directory that acts as "/" when paths are resolved, such as a container's root."""

    def __init__(self, path: str, relative_to: Descriptor | None = None) -> None:
        self._directory = open_path(path, os.O_PATH | os.O_DIRECTORY, relative_to)

    @property
    def returns_copies(self) -> bool:
        """Whether the files cannot be read directly, so that `open` returns a `CopiedFile`."""
        return False

    def open(self, path: str) -> Descriptor:
        """Open a regular file for reading. Symlinks and ".." stay inside the root.

        This emulates openat2's RESOLVE_IN_ROOT, which kernels before 5.6 lack and many seccomp
        filters block. The kernel never sees ".." and never follows a symlink, so moving a directory
        during the walk cannot lead out of the root.
        """
        if len(path) > _MAX_PATH_LENGTH or "\0" in path:
            raise OSError(errno.EINVAL, "Not a valid path")
        try:
            handle = self._walk(path)[-1][1]
        except UnicodeEncodeError:
            raise OSError(errno.EINVAL, "Not a valid path") from None
        # Files in /proc and tracefs appear regular, but they may expose stackpeek's own state, or
        # lose their data when read. They have size 0, on a file system without blocks.
        if not os.fstat(handle.fd).st_size and not os.fstatvfs(handle.fd).f_blocks:
            raise OSError(errno.EINVAL, "Not a regular file")
        return _reopen_if_regular(handle)

    def resolve(self, path: str) -> str:
        """Return `path` with its symlinks resolved, or unchanged if it does not exist."""
        try:
            return "/".join(name for name, _ in self._walk(path))
        except (OSError, ValueError):
            return path

    def identity(self) -> tuple[int, bytes]:
        """Return the directory's inode number and mount id. The id is not reused while open."""
        fdinfo = read_file(f"/proc/self/fdinfo/{self._directory.fd}")
        try:
            inode = os.fstat(self._directory.fd).st_ino
        except OSError:  # another user's FUSE mount, whose directories cannot be told apart
            inode = 0
        return inode, fdinfo.partition(b"mnt_id:")[2].split()[0]

    def close(self) -> None:
        """Close the directory. Every later open fails with ENOENT."""
        self._directory.close()

    def _walk(self, path: str) -> list[tuple[str, Descriptor]]:
        """Resolve `path`, and return (name, O_PATH descriptor) for the root and each component."""
        if self._directory.fd < 0:
            raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
        components = [("", self._directory)]
        remaining = path.split("/")[::-1]
        symlink_count = 0
        while remaining:
            name = remaining.pop()
            if name == ".." and len(components) > 1:
                components.pop()
            if name in ("", ".", ".."):
                continue
            entry = open_path(name, os.O_PATH | os.O_NOFOLLOW, components[-1][1])
            if not stat.S_ISLNK(os.fstat(entry.fd).st_mode):
                components.append((name, entry))
                continue
            symlink_count += 1
            if symlink_count > _MAX_SYMLINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            target = os.readlink("", dir_fd=entry.fd)
            if target.startswith("/"):
                del components[1:]
            remaining += target.split("/")[::-1]
        return components
