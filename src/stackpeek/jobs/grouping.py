"""Sorting processes by where their main threads are, and finding those that stand out."""

import posixpath
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from stackpeek.formats.jobs.overview import Cohort, Overview, Variant
from stackpeek.formats.jobs.ranges import runs_of
from stackpeek.jobs import places
from stackpeek.model import Frame, Group, Member, Process

_NUMBER = re.compile(r"\d+")
_Place = tuple[Hashable, ...]


def overview_of(processes: Sequence[Process]) -> Overview:
    processes = sorted(processes, key=lambda p: (p.rank is None, p.rank, p.host or "", p.pid))
    ranks = [p for p in processes if p.rank is not None and p.helper_of is None]
    helpers: dict[Hashable, list[Process]] = {_who(p, p.pid): [] for p in ranks}
    others: list[Process] = []
    for process in processes:
        if process.rank is None or process.helper_of is not None:
            helpers.get(_who(process, process.helper_of), others).append(process)
    sorter = _Sorter()
    cohorts = sorter.cohorts(ranks or others)
    total = len(ranks or others)
    majority = cohorts[-1] if cohorts and 2 * len(cohorts[-1].processes) > total else None
    cohorts = [
        cohort._replace(
            variants=sorter.variants(cohort.processes),
            helpers=tuple(
                sorter.cohorts(h for p in cohort.processes for h in helpers.get(_who(p, p.pid), ()))
            ),
            shared=_shared(cohort, majority) if majority and cohort is not majority else None,
        )
        for cohort in cohorts
    ]
    claims = Counter(p.rank for p in ranks if p.rank is not None)
    return Overview(
        tuple(cohorts),
        majority and cohorts[-1],
        tuple(sorter.cohorts(others if ranks else ())),
        bool(ranks),
        _gaps(runs_of(claims), max((p.world_size or 0 for p in ranks), default=0)),
        tuple(runs_of(rank for rank, count in claims.items() if count > 1)),
    )


def groups_of(overview: Overview) -> tuple[Group, ...]:
    return tuple(
        Group(
            tuple(dict.fromkeys(p.rank for p in cohort.processes if p.rank is not None)),
            tuple(Member(p.host, p.pid, p.rank) for p in cohort.processes),
            cohort.shared is not None,
        )
        for cohort in (*overview.cohorts, *overview.others)
    )


def _who(process: Process, pid: int | None) -> Hashable:
    """Pods on one node share its name, and may each have a PID 1."""
    return process.host, process.container and process.container.pod, pid, process.rank


def _shared(cohort: Cohort, majority: Cohort) -> int:
    pairs = zip(map(places.key_of, cohort.path), map(places.key_of, majority.path), strict=False)
    differing = (index for index, (ours, theirs) in enumerate(pairs) if ours != theirs)
    return next(differing, min(len(cohort.path), len(majority.path)))


def _gaps(runs: list[range], size: int) -> tuple[range, ...]:
    starts, ends = [0, *(run.stop for run in runs)], [*(run.start for run in runs), size]
    return tuple(filter(None, map(range, starts, ends)))


class _Sorter:
    """Saved ranks share their stacks, so what is worked out is kept by a stack's identity."""

    def __init__(self) -> None:
        self._paths: dict[Hashable, tuple[_Place, tuple[Frame, ...]]] = {}
        self._calls: dict[Hashable, Frame | None] = {}

    def cohorts(self, processes: Iterable[Process]) -> list[Cohort]:
        found: dict[Hashable, tuple[tuple[Frame, ...], list[Process]]] = {}
        for process in processes:
            thread, stripped = places.main_thread(process), places.stripped_modules(process)
            frames = thread.frames if thread else ()
            if (key := (id(frames), stripped)) not in self._paths:
                path = places.path_of(frames, stripped)
                self._paths[key] = tuple(map(places.key_of, path)), path
            place, path = self._paths[key]
            # Two programs that only sleep are not therefore the same.
            is_vague = process.rank is None and process.python is None
            program = posixpath.basename(process.command[0]) if is_vague and process.command else ""
            found.setdefault((place, program), (path, []))[1].append(process)
        cohorts = [Cohort(tuple(members), path) for path, members in found.values()]
        return sorted(cohorts, key=lambda cohort: len(cohort.processes))

    def variants(self, processes: Sequence[Process]) -> tuple[Variant, ...]:
        """The rarest first."""
        found: dict[Hashable, tuple[str, Frame, dict[int, Process]]] = {}
        for process in processes:
            stripped = places.stripped_modules(process)
            for thread in process.threads:
                if (key := (id(thread.frames), stripped)) not in self._calls:
                    self._calls[key] = places.call_of(thread.frames, stripped)
                if call := self._calls[key]:
                    name = _NUMBER.sub("N", thread.name)
                    entry = found.setdefault((name, call.qualname or call.name), (name, call, {}))
                    entry[2][id(process)] = process
        variants = (Variant(name, call, tuple(who.values())) for name, call, who in found.values())
        partial = (variant for variant in variants if len(variant.processes) < len(processes))
        return tuple(sorted(partial, key=lambda variant: len(variant.processes)))
