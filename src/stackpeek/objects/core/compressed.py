"""Decompress a core file into a temporary file, which allows seeking."""

import os
import tempfile

from stackpeek.errors import BadFileError
from stackpeek.linux.descriptor import Descriptor
from stackpeek.objects.compressed_streams import DECOMPRESSORS, Decompressor
from stackpeek.objects.elf.headers import MAGIC

_CHUNK_SIZE = 1 << 16
_ZEROS = bytes(_CHUNK_SIZE)


def decompress_core(file: Descriptor, path: str, method: str) -> Descriptor:
    """Decompress a core file into an unnamed sparse file, and return that file.

    If the compressed stream is truncated, the result holds what could be decompressed.
    """
    # /var/tmp is preferred because /tmp may be a tmpfs, which would hold the core in memory.
    directory = os.environ.get("TMPDIR") or (
        "/var/tmp" if os.access("/var/tmp", os.W_OK) else "/tmp"
    )
    try:
        with (
            open(file.fd, "rb", closefd=False) as source,
            tempfile.TemporaryFile(dir=directory) as copy,
        ):
            _write_sparse(DECOMPRESSORS[method](source), copy.fileno(), path)
            return Descriptor(os.dup(copy.fileno()))
    except OSError as error:
        raise BadFileError(
            f"cannot decompress {path} into {directory}: {error.strerror}. "
            "Set TMPDIR to a directory with room for the whole core."
        ) from None
    except ImportError:
        raise BadFileError(f"this Python cannot read {method}. Decompress {path} first.") from None


def _write_sparse(decompressor: Decompressor, copy: int, path: str) -> None:
    stream, format_errors = decompressor
    errors: tuple[type[Exception], ...] = (*format_errors, OSError)
    size = 0
    try:
        while chunk := stream.read(_CHUNK_SIZE):
            written = len(chunk) if chunk == _ZEROS else 0
            while written < len(chunk):
                written += os.pwrite(copy, chunk[written:], size + written)
            if size == 0 and not chunk.startswith(MAGIC[: len(chunk)]):
                break  # not an ELF file; the caller needs no more to report that
            size += written
    except EOFError:  # the data so far is valid, and the core is later reported as truncated
        pass
    except errors as error:
        if getattr(error, "errno", None):
            raise
        raise BadFileError(f"{path} is damaged: {error}. Get an intact copy.") from None
    os.ftruncate(copy, size)
