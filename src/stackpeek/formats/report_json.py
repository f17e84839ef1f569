"""A dump as a JSON document. Users save these, so fields are only ever added."""

from stackpeek.formats.modules import module_object
from stackpeek.formats.symbols import hexadecimal, miss_object
from stackpeek.model import Frame, Group, Process, Report, Task, Thread

FORMAT = 1


def report_object(report: Report) -> dict[str, object]:
    return {
        "format": FORMAT,
        "processes": [_process(process) for process in report.processes],
        "groups": list(map(_group, report.groups)),
        "errors": [{"target": error.target, "message": error.message} for error in report.errors],
    }


def _group(group: Group) -> dict[str, object]:
    members = [member._asdict() for member in group.members]
    return {"ranks": list(group.ranks), "members": members, "outlier": group.outlier}


def _process(process: Process) -> dict[str, object]:
    crash = process.crash
    return {
        "pid": process.pid,
        "ns_pid": process.ns_pid,
        "host": process.host,
        "time": process.time,
        "rank": process.rank,
        "world_size": process.world_size,
        "helper_of": process.helper_of,
        "slurm_job": process.slurm_job,
        "slurm_step": process.slurm_step,
        "parent_pid": process.parent_pid,
        "container": process.container and process.container._asdict(),
        "command": list(process.command),
        "python": process.python,
        "threads": [_thread(thread) for thread in process.threads],
        "warnings": list(process.warnings),
        "modules": list(map(module_object, process.modules)),
        "deadlocks": list(map(list, process.deadlocks)),
        "tasks": None if process.tasks is None else list(map(_task, process.tasks)),
        "core": process.core,
        "crash": crash and crash._asdict() | {"address": hexadecimal(crash.address)},
    }


def _thread(thread: Thread) -> dict[str, object]:
    wait = thread.waiting_on
    return {
        "tid": thread.tid,
        "ns_tid": thread.ns_tid,
        "name": thread.name,
        "state": thread.state,
        "holds_gil": thread.holds_gil,
        "waiting_on": wait and wait._asdict(),
        "waits_for_gil": thread.waits_for_gil,
        "collects_garbage": thread.collects_garbage,
        "progress": thread.progress and thread.progress._asdict(),
        "truncated": thread.truncated,
        "paused": thread.paused,
        "notes": list(thread.notes),
        "frames": [frame_object(frame) for frame in thread.frames],
    }


def _task(task: Task) -> dict[str, object]:
    frames = list(map(frame_object, task.frames))
    return {"kind": task.kind, "name": task.name, "awaits": list(task.awaits), "frames": frames}


def frame_object(frame: Frame) -> dict[str, object]:
    common: dict[str, object] = {
        "kind": frame.kind,
        "name": frame.name,
        "file": frame.file,
        "line": frame.line,
    }
    if frame.kind == "python":
        if frame.locals is not None:
            common["locals"] = {each.name: each.value for each in frame.locals}
            common["arguments"] = [each.name for each in frame.locals if each.is_argument]
        return common | {"qualname": frame.qualname, "source": frame.source}
    return common | {
        "module": frame.module,
        "address": hexadecimal(frame.address),
        "build_id": frame.build_id,
        "file_offset": hexadecimal(frame.file_offset),
        "inlined": frame.inlined,
        "plumbing": frame.plumbing,
        "miss": miss_object(frame.miss),
    }
