"""Read the ELF libraries that a zip or APK file stores uncompressed.

A process can map such a library directly from the archive.
"""

import os
import struct
import zipfile
from typing import NamedTuple

from stackpeek.errors import BadFileError
from stackpeek.linux.descriptor import Descriptor
from stackpeek.objects.elf.binary import FileBinary, map_file
from stackpeek.objects.elf.headers import MAGIC, NotElfError

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and extra field


class Member(NamedTuple):
    """An uncompressed ELF file in an archive, and the byte range that it occupies."""

    name: str
    start: int
    end: int


class Archive:
    """A mapped zip file, and the uncompressed ELF files in it."""

    def __init__(self, file: Descriptor) -> None:
        self._mapping = map_file(file, os.fstat(file.fd).st_size)
        self.content = content = memoryview(self._mapping)
        self.members: list[Member] = []
        try:
            with (
                open(file.fd, "rb", closefd=False) as stream,
                zipfile.ZipFile(stream) as zipped,
            ):
                entries = zipped.infolist()
            for entry in entries:
                sizes = _LOCAL_HEADER.unpack_from(content, entry.header_offset)
                start = entry.header_offset + _LOCAL_HEADER.size + sum(sizes)
                if (
                    entry.compress_type == zipfile.ZIP_STORED
                    and content[start : start + 4] == MAGIC
                ):
                    self.members.append(Member(entry.filename, start, start + entry.file_size))
        except (zipfile.BadZipFile, NotImplementedError, struct.error, ValueError, OverflowError):
            raise BadFileError("is not a valid zip file") from None

    def binary(self, member: Member) -> FileBinary:
        """Parse a member as a binary that shares the archive's mapping."""
        return FileBinary(self._mapping, slice(member.start, member.end))

    def named(self, name: str) -> FileBinary:
        """Return the member with this name as a binary, or raise NotElfError."""
        for member in self.members:
            if member.name == name:
                return self.binary(member)
        raise NotElfError("is not among the ELF files that the archive stores uncompressed")
