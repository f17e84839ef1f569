"""Serve copies of files from inside a user namespace. `root_client` starts this as a process.

A FUSE file system that was mounted in a user namespace can be accessed only by the processes in it.
Even `fstat` on an open file fails for others, so the files are copied into memory, not just opened.

A request is a path. The reply is `REPLY`, with the copy's descriptor unless there is an error.
"""

import errno
import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

from stackpeek.linux import prctl, raw_syscalls
from stackpeek.linux.descriptor import Descriptor
from stackpeek.linux.root import Root

REPLY = struct.Struct("<3Q")
"""An errno or 0, and the device and inode number of the original."""

_NS_GET_OWNER_UID = 0xB704
_CLONE_NEWUSER = 0x10000000
_MAX_REQUEST_SIZE = 1 << 13
_MAX_TOTAL_SIZE = 2 << 30
_MAX_COPIES = 512
_CHUNK_SIZE = 1 << 20
_LARGE_SECTION_SIZE = 32 << 20
_CODE_SECTIONS = (b".text", b".nv_fatbin", b".hip_fatbin", b"__nv_relfatbin")


def serve(connection: int, root_directory: int, namespace: int, gid: int) -> None:
    """Join the namespace as its owner, and answer requests until the connection closes."""
    channel = socket.socket(fileno=connection)
    root = Root(f"/proc/self/fd/{root_directory}")
    _join_as_owner(namespace, gid)
    copier = _Copier()
    while path := channel.recv(_MAX_REQUEST_SIZE):
        try:
            with root.open(os.fsdecode(path)) as file:
                info = os.fstat(file.fd)
                copy = copier.copy(file, info)
        except OSError as error:
            channel.send(REPLY.pack(error.errno or errno.EIO, 0, 0))
        else:
            socket.send_fds(channel, [REPLY.pack(0, info.st_dev, info.st_ino)], [copy.fd])


def _join_as_owner(namespace: int, gid: int) -> None:
    """Switch to the IDs of the namespace's owner, and then join the user namespace.

    Root is dropped first: its IDs are not mapped there, and the namespace must not gain its
    privileges.
    """
    (owner,) = struct.unpack("I", fcntl.ioctl(namespace, _NS_GET_OWNER_UID, bytes(4)))
    if os.geteuid() != owner:
        os.setgroups([])
        os.setresgid(gid, gid, gid)
        os.setresuid(owner, owner, owner)
    prctl.forbid_tracing()  # or the container could trace this process
    raw_syscalls.call("setns", namespace, _CLONE_NEWUSER)


class _Copier:
    """Copies each file once, so that its readers share one inode, up to a limit for all files."""

    def __init__(self) -> None:
        self._copies: dict[tuple[int, ...], Descriptor] = {}
        self._total_size = 0

    def copy(self, file: Descriptor, info: os.stat_result) -> Descriptor:
        key = (info.st_dev, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        if key in self._copies:
            return self._copies[key]
        ranges = list(_needed_ranges(file, info.st_size))
        size = sum(map(len, ranges))
        if self._total_size + size > _MAX_TOTAL_SIZE:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
        copy = Descriptor(os.memfd_create("stackpeek"))
        os.ftruncate(copy.fd, info.st_size)
        for part in ranges:
            for offset in part[::_CHUNK_SIZE]:
                length = min(_CHUNK_SIZE, part.stop - offset)
                if os.pwrite(copy.fd, os.pread(file.fd, length, offset), offset) != length:
                    raise OSError(errno.EIO, os.strerror(errno.EIO))
        os.utime(copy.fd, ns=(info.st_atime_ns, info.st_mtime_ns))
        if len(self._copies) == _MAX_COPIES:
            del self._copies[next(iter(self._copies))]
        self._copies[key] = copy
        self._total_size += size
        return copy


def _needed_ranges(file: Descriptor, size: int) -> Iterator[range]:
    """Yield the file's offsets, except those of large code sections, which hold no names."""
    position = 0
    for start, length in sorted(_large_code_sections(file)):
        if position <= start and start + length <= size:
            yield range(position, start)
            position = start + length
    yield range(position, size)


def _large_code_sections(file: Descriptor) -> Iterator[tuple[int, int]]:
    """Yield each large code section's offset and size, for a 64-bit little-endian ELF file."""
    header = os.pread(file.fd, 64, 0)
    if not header.startswith(b"\x7fELF\2\1"):
        return
    with suppress(struct.error, IndexError, OverflowError, OSError):
        table, count, names = struct.unpack("<40xQ12xHH", header)
        sections = list(struct.iter_unpack("<I20xQQ24x", os.pread(file.fd, 64 * count, table)))
        for name_offset, offset, size in sections:
            if size > _LARGE_SECTION_SIZE:
                name = os.pread(file.fd, 32, sections[names][1] + name_offset)
                if name.partition(b"\0")[0] in _CODE_SECTIONS:
                    yield offset, size
