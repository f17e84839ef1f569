"""Keeping large inflated sections on disk, under the SHA-256 of their compressed bytes.

Nothing less will do. A container chooses its paths and build IDs, and an image that is mounted
from a file also its inode numbers and times.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256

from stackpeek.objects.disk_cache import DiskCache, open_cache
from stackpeek.objects.elf.inflate import Compressed
from stackpeek.objects.threads import background, map_in_threads


def through_cache(source: Compressed) -> memoryview | None:
    """None if the cache neither has the content nor can take it."""
    with suppress(OSError):
        # All of it is hashed, and it may claim terabytes of holes.
        if len(source.data) <= source.size and (cache := open_cache()):
            return _find(source, cache) or _store(source, cache)
    return None


def _digest(piece: memoryview | bytes) -> bytes:
    return sha256(piece).digest()


def _shape(source: Compressed) -> str:
    return f"{source.algorithm}-{len(source.data)}-{source.size}-"


def _name(source: Compressed, digests: Iterable[bytes]) -> str:
    return _shape(source) + _digest(b"".join(digests)).hex()


def _find(source: Compressed, cache: DiskCache) -> memoryview | None:
    if not cache.has_name_starting(_shape(source)):
        return None
    digests = map_in_threads(_digest, list(source.pieces()))
    return cache.read(_name(source, digests), source.size)


def _store(source: Compressed, cache: DiskCache) -> memoryview:
    digests: list[bytes] = []

    def note(piece: bytes) -> None:
        digests.append(_digest(piece))

    with cache.draft(source.size) as draft:
        with background() as hand_over:

            def copies() -> Iterator[bytes]:
                # The file may change under us. The name must be that of the very bytes inflated.
                for piece in map(bytes, source.pieces()):
                    hand_over(partial(note, piece))
                    yield piece

            for chunk in source.chunks(pieces := copies()):
                hand_over(partial(draft.write, chunk))
            for _ in pieces:  # padding after the end of the stream
                pass
        draft.name = _name(source, digests)
        return draft.content()
