"""Open files under a live process's root directory, even if that is a FUSE mount of Enroot's."""

import os
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from stackpeek.linux.descriptor import Descriptor, read_file
from stackpeek.linux.root import Root

if TYPE_CHECKING:
    from stackpeek.linux.root_client import RootClient


class ProcessRoot(Root):
    """The root directory of a live process.

    If only the process's user namespace can read it, `open` returns copies that were made there.
    """

    def __init__(self, process_directory: Descriptor) -> None:
        super().__init__("root", process_directory)
        self._process = process_directory

    @property
    def returns_copies(self) -> bool:
        return self._client is not None

    def open(self, path: str) -> Descriptor:
        return self._client.open(path) if self._client else super().open(path)

    def close(self) -> None:
        super().close()
        self._client = None

    @cached_property
    def _client(self) -> "RootClient | None":
        with suppress(OSError):
            namespace = os.readlink("ns/user", dir_fd=self._process.fd)
            if namespace != os.readlink("/proc/self/ns/user") and self._refuses_us():
                from stackpeek.linux.root_client import connect

                return connect(self._directory, (namespace, self.identity()), self._process)
        return None

    def _refuses_us(self) -> bool:
        try:
            owner = os.fstat(self._directory.fd).st_uid
        except PermissionError:
            return True
        # Enroot can also put the kernel's overlayfs on top of squashfuse. Anyone may then open the
        # files, but a page fault fails for a user who has no id in the namespace.
        return owner != os.geteuid() and any(
            b" / / " in mount and b"/overlay/lower,upperdir=" in mount
            for mount in read_file("mountinfo", self._process).splitlines()
        )
