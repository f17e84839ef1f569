"""Running the stackpeek command, to its end or until a signal at a random moment."""

import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from soak.target import SoakError

_COMMAND = Path(sys.executable).with_name("stackpeek")
_SECONDS_TO_END = 120
_SECONDS_TO_AIM = 0.5


class Run:
    def __init__(self, *arguments):
        self.title = " ".join(["stackpeek", *map(str, arguments)])
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        # Its worker inherits this pipe, which therefore closes only when both have gone.
        self._lifeline, theirs = os.pipe()
        self._process = subprocess.Popen(
            [_COMMAND, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=self._errors,
            pass_fds=[theirs],
            start_new_session=True,
        )
        os.close(theirs)
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self._process.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()
        os.close(self._lifeline)
        self._errors.close()

    @property
    def messages(self):
        return os.pread(self._errors.fileno(), 1 << 20, 0).decode(errors="replace")

    def ends_within(self, seconds):
        return bool(select.select([self._lifeline], [], [], seconds)[0])

    def await_message(self):
        """A sampler's first line says that it has begun."""
        while not (self.messages or self.ends_within(0.01)):
            pass

    def await_worker(self):
        """A dump forks one when it begins."""
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children")
        while not (children.read_text() or self.ends_within(0.005)):
            pass

    def finish(self, *statuses):
        if not self.ends_within(_SECONDS_TO_END):
            raise SoakError(f"`{self.title}` did not end, or left a process behind")
        status = self._process.wait()
        if status not in statuses or "Traceback" in self.messages:
            raise SoakError(f"`{self.title}` ended with status {status}:\n{self.messages}")
        return status

    def strike(self, target, chance, figures):
        """Send a signal, and return it. Stops are too brief for luck, so half aim at one."""
        number = chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
        send = chance.choice([os.kill, os.killpg])
        deadline = time.monotonic() + chance.choice([0, _SECONDS_TO_AIM])
        while not (is_held := target.is_held()) and time.monotonic() < deadline:
            pass
        with suppress(ProcessLookupError):
            send(self.pid, number)
        figures[f"ended by {number.name}"] += 1
        figures["of those, just after a thread was seen stopped"] += is_held
        self.title += f", at {number.name}"
        return number
