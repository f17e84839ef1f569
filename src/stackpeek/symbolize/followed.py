"""Processes over time: libraries come and go, programs exec and exit, and PIDs are reused."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from stackpeek.errors import NoSuchProcessError, PermissionDeniedError, UnsupportedError
from stackpeek.linux.process import LiveProcess
from stackpeek.model import Definition, Miss, Module, Symbol
from stackpeek.objects.context import Context
from stackpeek.objects.spaces.live import LiveSpace
from stackpeek.objects.spaces.space import AddressSpace
from stackpeek.symbolize.definitions import definitions_in
from stackpeek.symbolize.modules import describe_all
from stackpeek.symbolize.namer import Namer
from stackpeek.symbolize.process import symbolize_process

if TYPE_CHECKING:
    from stackpeek.objects.spaces.watcher import Watcher

_T = TypeVar("_T")
_FEW = 8


class Processes:
    """Keeps those open that were asked about last."""

    def __init__(self, context: Context, most: int) -> None:
        self._context = context
        self._most = most
        self._spaces: dict[int, LiveSpace] = {}
        self.watchers: list[Watcher] = []

    def spaces(
        self, pid: int, at: int | None, addresses: Sequence[int] = ()
    ) -> Iterator[AddressSpace]:
        """At least one. The best comes first, and the others show what was unmapped since."""
        live, failure = None, None
        try:
            live = self._live(pid, addresses) if at is None else None
        except NoSuchProcessError as error:
            failure = error
        if live is not None and not live.has_exited:
            yield live
        recorded = next(filter(None, (w.spaces(pid, at) for w in self.watchers)), [])
        yield from recorded
        if live is not None and live.has_exited:
            yield live
        if live is None and not recorded:
            raise failure or NoSuchProcessError(
                f"no watch saw process {pid} at that time. Start watching before it runs, and give "
                "nanoseconds of CLOCK_MONOTONIC."
            )

    def _live(self, pid: int, addresses: Sequence[int]) -> LiveSpace:
        space = self._spaces.pop(pid, None) or self._open(pid)
        self._spaces[pid] = space
        if len(self._spaces) > self._most:
            del self._spaces[next(iter(self._spaces))]
        if not (0 < len(addresses) <= _FEW and space.is_current_at(addresses)) and space.refresh():
            space.prepare_for_exit()
        if space.has_exited:
            with suppress(NoSuchProcessError, PermissionDeniedError, UnsupportedError):
                space = self._spaces[pid] = self._open(pid)  # another process has the PID now
        return space

    def _open(self, pid: int) -> LiveSpace:
        space = LiveSpace(LiveProcess(pid, self._context.procfs), self._context)
        space.prepare_for_exit()
        return space

    def forget(self, pid: int) -> None:
        self._spaces.pop(pid, None)

    def close(self) -> None:
        while self.watchers:
            self.watchers.pop().close()
        self._spaces.clear()


class ProcessNamer(Namer):
    def __init__(self, processes: Processes, pid: int, at: int | None) -> None:
        self._processes = processes
        self._pid = pid
        self._at = at
        self.space()

    def space(self, addresses: Sequence[int] = ()) -> AddressSpace:
        """The first in which one of the addresses is mapped, or else the first of all."""
        first = None
        for space in self._processes.spaces(self._pid, self._at, addresses):
            if not addresses or any(map(space.mapping_at, addresses)):
                return space
            first = first or space
        assert first is not None
        return first

    def _ask(
        self, addresses: Sequence[int], answer: Callable[[AddressSpace, Sequence[int]], list[_T]]
    ) -> list[_T]:
        spaces = self._processes.spaces(self._pid, self._at, addresses)
        first = next(spaces)
        answers = answer(first, addresses)
        if not self._processes.watchers:
            return answers
        unmapped = [i for i, address in enumerate(addresses) if not first.mapping_at(address)]
        while unmapped and (earlier := next(spaces, None)):
            inside = [i for i in unmapped if earlier.mapping_at(addresses[i])]
            for index, found in zip(
                inside, answer(earlier, [addresses[i] for i in inside]), strict=True
            ):
                answers[index] = found
            unmapped = sorted(set(unmapped) - set(inside))
        return answers

    def symbolize(self, addresses: Sequence[int]) -> list[Symbol | Miss]:
        return self._ask(addresses, symbolize_process)

    def normalize(self, addresses: Sequence[int]) -> list[dict[str, object]]:
        from stackpeek.symbolize.normalized import normalize

        return self._ask(addresses, normalize)

    def definitions(self, name: str | None) -> list[Definition]:
        loads = self.space().loads()
        return [found for file, bias in loads for found in definitions_in(file, name, bias)]

    def modules(self, paths: Collection[str] | None) -> list[Module]:
        return describe_all(self.space(), paths)

    def close(self) -> None:
        self._processes.forget(self._pid)
