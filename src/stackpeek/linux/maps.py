"""The lines of /proc/PID/maps."""

import os
from typing import NamedTuple

DELETED = " (deleted)"


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str
    offset: int
    device: int
    inode: int
    name: str
    """As the kernel prints it: see `spellings`."""

    @property
    def executable(self) -> bool:
        return self.permissions[2] == "x"

    @property
    def writable(self) -> bool:
        return self.permissions[1] == "w"

    @property
    def file_key(self) -> tuple[int, int, str]:
        # Inode numbers repeat on one device across btrfs subvolumes and overlayfs layers.
        return self.device, self.inode, self.name

    @property
    def has_file(self) -> bool:
        return self.name.startswith("/")

    @property
    def is_shared_memory(self) -> bool:
        """Whether the file is only the kernel's way to provide memory."""
        return self.name.startswith(("/memfd:", "/dev/zero", "/SYSV", "/anon_hugepage"))

    def spellings(self) -> list[str]:
        """The paths that the name may stand for, the likeliest first.

        The kernel appends " (deleted)" and writes a newline as "\\012", but escapes neither where
        a name really contains them.
        """
        names = [self.name.removesuffix(DELETED), self.name]
        return list(dict.fromkeys([name.replace("\\012", "\n") for name in names] + names))


def parse_maps(text: bytes) -> list[Mapping]:
    mappings = []
    for line in os.fsdecode(text).split("\n")[:-1]:
        span, permissions, offset, device, inode, name = line.split(" ", 5)
        start, end = span.split("-")
        major, minor = device.split(":")
        mappings.append(
            Mapping(
                int(start, 16),
                int(end, 16),
                permissions,
                int(offset, 16),
                os.makedev(int(major, 16), int(minor, 16)),
                int(inode),
                name.lstrip(" "),
            )
        )
    return mappings
