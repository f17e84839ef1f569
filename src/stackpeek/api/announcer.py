"""Report a hang on standard error and save its dump, for a watcher that runs unattended."""

from stackpeek.api import watch_directory
from stackpeek.api.report import Report
from stackpeek.errors import StackpeekError
from stackpeek.formats.messages import WARNING_PREFIX, condense
from stackpeek.formats.terminal import printable
from stackpeek.linux.stderr import write_message

_MAX_WARNINGS = 10


def note(message: str) -> None:
    write_message(f"stackpeek: {printable(message)}\n")


class Announcer:
    """Writes the messages and the files of one watcher."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self._warnings: set[str] = set()

    def warn(self, message: str) -> None:
        """Write a warning once. A watch that fails at each check must not fill the job's log."""
        if message not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.add(message)
            write_message(f"{WARNING_PREFIX}{printable(message)}\n")

    def warn_of(self, error: Exception) -> None:
        """Warn of a failed check. Even a fault of stackpeek's own must not end a long watch."""
        is_expected = isinstance(error, StackpeekError)
        self.warn(str(error) if is_expected else f"a check has failed with {error!r}.")

    def announce(
        self, headline: str, text: str, report: Report, trigger: watch_directory.Trigger
    ) -> None:
        """Print the diagnosis, and only then save the dump, since the file system may hang."""
        write_message(f"stackpeek: {printable(headline)}.\n{text}")
        for message in condense(failure.message for failure in report.errors):
            self.warn(message)
        path = watch_directory.new_path(self.directory, trigger)
        try:
            watch_directory.save(report, path)
            note(f"see the dump with: stackpeek report {path}")
        except StackpeekError as error:
            self.warn(str(error))
