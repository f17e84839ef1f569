"""Load an ELF file that may be compressed as a whole, as distributions ship kernel modules."""

import os

from stackpeek.errors import BadFileError
from stackpeek.linux.descriptor import Descriptor
from stackpeek.objects.cache import BinaryCache
from stackpeek.objects.compressed_streams import DECOMPRESSORS, find_compression
from stackpeek.objects.elf.binary import FileBinary, map_file
from stackpeek.objects.elf.headers import MAGIC, NotElfError

_CHUNK_SIZE = 1 << 20
_MAX_SIZE = 2 << 30
_RATIO_EXEMPT_SIZE = 64 << 20
_MAX_RATIO = 64


def load_compressed(file: Descriptor, cache: BinaryCache) -> FileBinary:
    """Parse an ELF file. If it is compressed, decompress it into memory.

    The messages of errors are phrases that follow the file's name.
    """
    if (method := find_compression(file)) is None:
        return cache.load(file)
    with (
        Descriptor(os.memfd_create("stackpeek")) as copy,
        open(file.fd, "rb", closefd=False) as source,
        open(copy.fd, "wb", closefd=False) as output,
    ):
        try:
            stream, format_errors = DECOMPRESSORS[method](source)
        except ImportError:
            raise BadFileError(f"is compressed with {method}, which this Python lacks") from None
        errors: tuple[type[Exception], ...] = (EOFError, OSError, *format_errors)
        try:
            while chunk := stream.read(_CHUNK_SIZE):
                if not output.tell() and not chunk.startswith(MAGIC):
                    raise NotElfError("is compressed, and holds no ELF file")
                if output.tell() > min(_MAX_SIZE, _RATIO_EXEMPT_SIZE + source.tell() * _MAX_RATIO):
                    raise BadFileError("is too large to decompress into memory")
                output.write(chunk)
        except errors as error:
            raise BadFileError(f"cannot be decompressed: {error}") from None
        output.flush()
        return FileBinary(map_file(copy, output.tell()))
