"""An on-disk cache of large decompressed ELF sections, so that each is decompressed only once.

An entry is keyed by the SHA-256 of the compressed bytes. No cheaper key is safe: a container
chooses its own paths and build IDs, and an image mounted from a file also chooses its inode numbers
and timestamps.
"""

import errno
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import sha256

from stackpeek import _core
from stackpeek.linux.descriptor import Descriptor, open_path, read_file
from stackpeek.objects.elf.decompressor import Compressed
from stackpeek.objects.threads import background_worker, map_in_threads

_DEFAULT_MEGABYTES = 2048
_NETWORK_FILE_SYSTEMS = (
    *(b"nfs", b"lustre", b"gpfs", b"beegfs", b"ceph", b"cifs", b"smb", b"wekafs", b"panfs"),
    *(b"afs", b"9p", b"fuse."),
)
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}-[0-9a-f-]+(\.part)?")


class PendingEntry:
    """A cache entry that is being written. Other processes see it only once `name` is set."""

    def __init__(self, file: Descriptor) -> None:
        self._file = file
        self.name: str | None = None

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._file.fd, rest) :]

    def content(self) -> memoryview:
        """Map what has been written so far."""
        return memoryview(_core.MappedFile(self._file.fd, os.fstat(self._file.fd).st_size))


class DiskCache:
    """A cache of files in a private directory, which evicts the least recently used above a limit.

    Any entry may be deleted at any time. Entry names consist of hexadecimal digits and hyphens.
    """

    def __init__(self, directory: Descriptor, limit: int) -> None:
        self._directory = directory
        self._limit = limit
        # An fsync would cost more than an entry saves, and without one a crash may leave any
        # content in the file. So an entry is valid only during the boot that wrote it.
        self._boot_id = (
            read_file("/proc/sys/kernel/random/boot_id").decode().strip().replace("-", "")
        )

    def has_entry_with_prefix(self, prefix: str) -> bool:
        prefix = f"{self._boot_id}-{prefix}"
        return any(name.startswith(prefix) for name in os.listdir(self._directory.fd))

    def read(self, name: str, size: int) -> memoryview | None:
        """Map an entry and mark it as recently used. Return None if missing or of another size."""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with (
            suppress(OSError),
            open_path(f"{self._boot_id}-{name}", flags, self._directory) as file,
        ):
            if os.fstat(file.fd).st_size == size:
                with suppress(OSError):  # on a read-only file system
                    os.utime(file.fd)
                return memoryview(_core.MappedFile(file.fd, size))
        return None

    @contextmanager
    def new_entry(self, size: int) -> Iterator[PendingEntry]:
        """Create an entry of `size` bytes, which is kept only if the `with` block sets its name.

        Raise OSError if there is no space for it.
        """
        directory = self._directory.fd
        disk = os.fstatvfs(directory)
        if size > min(self._limit, disk.f_bavail * disk.f_frsize // 2):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        temporary = f"{self._boot_id}-{os.urandom(8).hex()}.part"
        flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
        try:
            with Descriptor(os.open(temporary, flags, 0o600, dir_fd=directory)) as file:
                os.ftruncate(file.fd, size)  # so that other runs count it at once
                self._evict()
                yield (entry := PendingEntry(file))
            if entry.name is not None:
                with suppress(FileNotFoundError):  # deleted meanwhile; its mapping stays valid
                    name = f"{self._boot_id}-{entry.name}"
                    os.rename(temporary, name, src_dir_fd=directory, dst_dir_fd=directory)
        finally:
            with suppress(OSError):
                os.unlink(temporary, dir_fd=directory)

    def _evict(self) -> None:
        """Delete the least recently used entries, including partial ones left by killed runs."""
        directory, entries = self._directory.fd, []
        for name in filter(_ENTRY_NAME.fullmatch, os.listdir(directory)):
            with suppress(FileNotFoundError):
                info = os.stat(name, dir_fd=directory, follow_symlinks=False)
                entries.append((info.st_mtime_ns, info.st_size, name))
        remaining = self._limit
        for _, size, name in sorted(entries, reverse=True):
            if (remaining := remaining - size) < 0:
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=directory)


def open_cache() -> DiskCache | None:
    """Open the user's cache. Return None if it is disabled or has no private local directory."""
    setting = os.environ.get("STACKPEEK_CACHE_MB", "").strip() or str(_DEFAULT_MEGABYTES)
    megabytes = int(setting) if setting.isdecimal() and len(setting) < 16 else 0
    caches = os.environ.get("XDG_CACHE_HOME", "")
    caches = caches if caches.startswith("/") else os.path.expanduser("~/.cache")
    if megabytes and caches.startswith("/"):
        with suppress(OSError):
            return DiskCache(_open_private_directory(f"{caches}/stackpeek"), megabytes << 20)
    return None


def _open_private_directory(path: str) -> Descriptor:
    user, directory = os.geteuid(), open_path("/", os.O_PATH)
    names = list(filter(None, path.split("/")))
    for depth, name in enumerate(names, 1):
        # sudo may keep the caller's HOME. Root must neither write there nor trust what it finds.
        if user == 0 and os.fstat(directory.fd).st_uid != 0:
            raise PermissionError
        with suppress(OSError):
            os.mkdir(name, 0o700, dir_fd=directory.fd)
        # Under /tmp, anyone could have made the last component a symlink.
        no_follow = os.O_NOFOLLOW if depth == len(names) else 0
        directory = open_path(name, os.O_PATH | os.O_DIRECTORY | no_follow, directory)
    info = os.fstat(directory.fd)
    if info.st_uid != user or info.st_mode & 0o077 or _is_network_file_system(info.st_dev):
        raise PermissionError
    return open_path(".", relative_to=directory)


def _is_network_file_system(device: int) -> bool:
    """Return whether the device is a network file system, where the cache is not used.

    Each node would keep its own copies there, and would delete those that another node has mapped.
    """
    number = b"%d:%d" % (os.major(device), os.minor(device))
    mounts = (line.split() for line in read_file("/proc/self/mountinfo").splitlines())
    kinds = (fields[fields.index(b"-") + 1] for fields in mounts if fields[2] == number)
    return any(kind.startswith(_NETWORK_FILE_SYSTEMS) for kind in kinds)


def decompress_with_cache(source: Compressed) -> memoryview | None:
    """Return the decompressed section from the cache, adding it first if necessary.

    Return None if the cache neither has it nor can store it.
    """
    with suppress(OSError):
        # The compressed data is hashed in full, and a forged section may span terabytes of holes.
        if len(source.data) <= source.size and (cache := open_cache()):
            return _find(source, cache) or _store(source, cache)
    return None


def _digest(piece: memoryview | bytes) -> bytes:
    return sha256(piece).digest()


def _name_prefix(source: Compressed) -> str:
    return f"{source.algorithm}-{len(source.data)}-{source.size}-"


def _entry_name(source: Compressed, digests: Iterable[bytes]) -> str:
    return _name_prefix(source) + _digest(b"".join(digests)).hex()


def _find(source: Compressed, cache: DiskCache) -> memoryview | None:
    if not cache.has_entry_with_prefix(_name_prefix(source)):
        return None
    digests = map_in_threads(_digest, list(source.pieces()))
    return cache.read(_entry_name(source, digests), source.size)


def _store(source: Compressed, cache: DiskCache) -> memoryview:
    digests: list[bytes] = []

    def add_digest(piece: bytes) -> None:
        digests.append(_digest(piece))

    with cache.new_entry(source.size) as entry:
        with background_worker() as submit:

            def copies() -> Iterator[bytes]:
                # The file may change meanwhile, so hash and decompress the same private copy.
                for piece in map(bytes, source.pieces()):
                    submit(partial(add_digest, piece))
                    yield piece

            for chunk in source.chunks(pieces := copies()):
                submit(partial(entry.write, chunk))
            for _ in pieces:  # padding after the end of the stream
                pass
        entry.name = _entry_name(source, digests)
        return entry.content()
