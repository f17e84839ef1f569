"""The sampler that adds sleeping threads to BPF's running ones. BPF follows the processes."""

from stackpeek.profile.clock import Clock
from stackpeek.profile.duties import Duties
from stackpeek.profile.polling import everyone
from stackpeek.profile.roster import Roster
from stackpeek.profile.settings import Scope


class SleepSampler:
    def __init__(self, scope: Scope, rate: int, duties: Duties) -> None:
        self._scope = scope
        self._programs = duties.programs
        self.clock = Clock(rate)
        self._roster = Roster(duties, self.clock, lambda _: None)

    def take_due(self) -> None:
        if self.clock.take():
            if self._roster.may_list:
                self._roster.list_again(self._find_processes)
            self._roster.sample()

    def _find_processes(self) -> set[int]:
        return set(self._programs.runs) | (everyone() if self._scope.everything else set())

    def notes(self) -> list[str]:
        return self._roster.notes()

    def stop(self) -> None:
        self._roster.stop()

    def close(self) -> None:
        self._roster.samplers.clear()
