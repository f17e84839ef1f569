"""What each process is, without its stacks, and in time even where a file system hangs."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from stackpeek.cpython.discovery import find_python
from stackpeek.errors import NoSuchProcessError, StackpeekError, UnsupportedError
from stackpeek.jobs.containers import Containers
from stackpeek.jobs.identity import Identifier
from stackpeek.linux import deadline
from stackpeek.linux.process import LiveProcess
from stackpeek.model import Failure, Process
from stackpeek.objects.context import Context
from stackpeek.objects.spaces.live import LiveSpace


def describe(pids: Sequence[int], context: Context, seconds: float) -> list[Process | Failure]:
    """A process that was read only in part has a warning, and one that has gone is a Failure.

    What holds up one process mostly holds up its neighbours too. So each time-out makes all the
    rest do with less: first without their files, and then without their memory.
    """
    found: list[Process | Failure] = []
    containers = Containers(context.procfs)
    for use_files in (True, False):
        reading = context._replace(use_files=use_files)
        identifier = Identifier(reading)
        jobs = [partial(_read, pid, reading, identifier, containers) for pid in pids[len(found) :]]
        with suppress(TimeoutError):
            for outcome in deadline.in_child(jobs, seconds):
                found.append(outcome)
            return found
    cause = (
        f"process {pids[len(found)]} could not be read within {seconds:g} s. A file system may "
        "not be answering. If not, raise --timeout."
    )
    for pid in pids[len(found) :]:
        try:
            outline = _outline(LiveProcess(pid, context.procfs))
            found.append(outline._replace(container=containers.of(pid, {}), warnings=(cause,)))
        except StackpeekError as error:
            found.append(Failure(str(pid), str(error)))
    return found


def _outline(process: LiveProcess) -> Process:
    """With the kernel's name for it, since its command line lies in its memory."""
    if (status := process.thread_status(process.pid)) is None:
        raise process.exited()
    host = os.uname().nodename
    return Process(process.pid, process.ns_pid, host, "", (status.name,), None, (), ())


def _read(
    pid: int, context: Context, identifier: Identifier, containers: Containers
) -> Process | Failure:
    try:
        process = LiveProcess(pid, context.procfs)
        found = _outline(process)
    except StackpeekError as error:
        return Failure(str(pid), str(error))
    try:
        space = LiveSpace(process, context)
        found = found._replace(**identifier.of(process.pid, space)._asdict())
        program = next(filter(space.view.is_executable, space.mappings), None)
        python = find_python(space, space.memory or process.open_memory(), program)
        found = found._replace(python=python.version if python else None)
    except (NoSuchProcessError, UnsupportedError) as error:
        return Failure(str(pid), str(error))
    except StackpeekError as error:
        container = found.container or containers.of(process.pid, {})
        found = found._replace(container=container, warnings=(str(error),))
    with suppress(StackpeekError):
        if any(command := process.command()):
            found = found._replace(command=command)
    return found


def is_notable(process: Process) -> bool:
    """A Python process, a rank, or one in a container. Unread, it may be any by its name."""
    if process.warnings and os.path.basename(process.command[0]).startswith("python"):
        return True
    is_contained = process.container is not None or process.ns_pid != process.pid
    return is_contained or process.python is not None or process.rank is not None
