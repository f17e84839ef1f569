"""Read a directory of saved files, and keep the dumps that show a job's last hang.

Watchers leave a file for each node at a hang, a time limit or SIGTERM, and a requeued job leaves
more. If these were merged, a rank would be in several places at once.
"""

import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from stackpeek.api.merge import DumpDocument
from stackpeek.errors import BadFileError
from stackpeek.formats.phrases import count
from stackpeek.model.report import Failure

_NAME = re.compile(r"(stuck|timelimit|terminated)-(\d{8}-\d{6})-(.+-\d+)\.json(\.gz)?")
_MAX_AGE = timedelta(minutes=15)


class _Name(NamedTuple):
    """What the name of a watcher's file says."""

    is_diagnosis: bool
    """A dump that is taken at SIGTERM shows less, and the job may be half gone by then."""
    time: datetime
    watcher: str


def _parse_name(path: str) -> _Name | None:
    if found := _NAME.fullmatch(os.path.basename(path)):
        with suppress(ValueError):
            time = datetime.strptime(found[2], "%Y%m%d-%H%M%S")
            return _Name(found[1] != "terminated", time, found[3])
    return None


def list_directory(directory: str) -> list[str]:
    """Return a directory's files. If watchers have left dumps there, return only those."""
    try:
        entries = [e for e in os.scandir(directory) if e.is_file() and not e.name.startswith(".")]
    except OSError as error:
        raise BadFileError(f"cannot list {directory}: {error.strerror}. Name its files.") from None
    if not entries:
        raise BadFileError(
            f"{directory} has no files. A watcher saves one only after a hang, and "
            "`record --rotate` when a window ends."
        )
    paths = sorted(entry.path for entry in entries)
    return [path for path in paths if _parse_name(path)] or paths


def read_latest(
    paths: Iterable[str],
    read: Callable[[str], Iterable[DumpDocument | Failure]],
    warn: Callable[[str], None],
) -> Iterator[DumpDocument | Failure]:
    """Yield the documents in these files, less those of an earlier hang or run of the job."""
    names = {path: _parse_name(path) for path in paths}
    yield from (document for path in names if not names[path] for document in read(path))
    watched = sorted(((name, path) for path, name in names.items() if name), reverse=True)
    newest = max((name.time for name, _ in watched), default=datetime.max)
    taken: set[Hashable] = set()
    jobs: set[Hashable] = set()
    skipped = []
    for name, path in watched:
        if name.time < newest - _MAX_AGE or name.watcher in taken:
            skipped.append(path)
            continue
        for document in read(path):
            members, own_jobs = _identify(document)
            if members & taken or (jobs and own_jobs and not jobs & own_jobs):
                skipped.append(path)
                continue
            taken |= {name.watcher, *members} if members else set()
            jobs |= own_jobs
            yield document
    if skipped:
        warn(
            f"left out {count(len(skipped), 'dump')}, such as {skipped[0]}, because only the last "
            "job's latest dump of each node or rank is shown. Name a file to see it."
        )


def _identify(document: DumpDocument | Failure) -> tuple[set[Hashable], set[Hashable]]:
    """Return a dump's ranks or else its hosts, and its Slurm jobs. The merger reports damage."""
    if isinstance(document, DumpDocument):
        with suppress(KeyError, TypeError, AttributeError):
            processes = [p for p in document.content["processes"] if p.get("is_target", True)]
            ranks, hosts, jobs = (
                {process.get(field) for process in processes} - {None}
                for field in ("rank", "host", "slurm_job")
            )
            return ranks or hosts, jobs
    return set(), set()
