"""Format the process list of `stackpeek ps` as a table and as JSON."""

from collections.abc import Callable, Iterator, Sequence

from stackpeek.formats.phrases import SHORT_ID_LENGTH
from stackpeek.formats.terminal import Palette, printable
from stackpeek.model.process import Container, Process
from stackpeek.model.report import Failure

FORMAT = 1
_MIN_COMMAND_WIDTH = 20


def list_object(processes: Sequence[Process], failures: Sequence[Failure]) -> dict[str, object]:
    """Return the JSON document of `stackpeek ps --json`."""
    return {
        "format": FORMAT,
        "processes": list(map(_process_object, processes)),
        "errors": [failure._asdict() for failure in failures],
    }


def _process_object(process: Process) -> dict[str, object]:
    return {
        "pid": process.pid,
        "ns_pid": process.ns_pid,
        "host": process.host,
        "container": process.container and process.container._asdict(),
        "slurm_job": process.slurm_job,
        "rank": process.rank,
        "world_size": process.world_size,
        "helper_of": process.helper_of,
        "python": process.python,
        "command": list(process.command),
        "unreadable": next(iter(process.warnings), None),
    }


def _container(process: Process) -> Container:
    return process.container or Container(None)


def _rank_cell(process: Process) -> object:
    """Return the rank, in parentheses for a helper process such as a data loader worker."""
    return f"({process.rank})" if process.helper_of else process.rank


_COLUMNS: dict[str, Callable[[Process], object]] = {
    "PID": lambda p: p.pid,
    "NS_PID": lambda p: p.ns_pid if p.ns_pid != p.pid else None,
    "RUNTIME": lambda p: _container(p).runtime,
    "POD": lambda p: _container(p).pod,
    "CONTAINER": lambda p: _container(p).name or (_container(p).id or "")[:SHORT_ID_LENGTH] or None,
    "JOB": lambda p: p.slurm_job,
    "RANK": _rank_cell,
    "PYTHON": lambda p: p.python or ("?" if p.warnings else None),
}
_RIGHT_ALIGNED = ("PID", "NS_PID", "JOB", "RANK")


def list_text(processes: Sequence[Process], palette: Palette, width: int | None) -> Iterator[str]:
    """Yield the lines of the table. Empty columns are omitted, and commands cut to `width`."""
    columns = []
    for heading, get_value in _COLUMNS.items():
        values = [get_value(process) for process in processes]
        if any(value is not None for value in values):
            cells = [heading, *("-" if v is None else printable(str(v)) for v in values)]
            align = str.rjust if heading in _RIGHT_ALIGNED else str.ljust
            column_width = max(map(len, cells))
            columns.append([align(cell, column_width) + "  " for cell in cells])
    commands = ["COMMAND", *(printable(" ".join(process.command)) for process in processes)]
    for row, command in enumerate(commands if processes else ()):
        prefix = "".join(column[row] for column in columns)
        command_width = max(width - len(prefix), _MIN_COMMAND_WIDTH) if width else len(command)
        line = prefix + (
            command if len(command) <= command_width else f"{command[: command_width - 1]}…"
        )
        yield (line if row else palette.heading(line)) + "\n"
