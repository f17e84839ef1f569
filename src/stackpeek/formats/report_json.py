"""A dump as a JSON document. Users save these, so fields are only ever added."""

from stackpeek.formats.modules import module_object
from stackpeek.formats.symbols import hexadecimal, miss_object
from stackpeek.model import Frame, Process, Report, Thread

FORMAT = 1


def report_object(report: Report) -> dict[str, object]:
    return {
        "format": FORMAT,
        "processes": [_process(process) for process in report.processes],
        "groups": [],
        "errors": [{"target": error.target, "message": error.message} for error in report.errors],
    }


def _process(process: Process) -> dict[str, object]:
    return {
        "pid": process.pid,
        "ns_pid": process.ns_pid,
        "host": process.host,
        "time": process.time,
        "rank": None,
        "container": None,
        "command": list(process.command),
        "python": process.python,
        "threads": [_thread(thread) for thread in process.threads],
        "warnings": list(process.warnings),
        "modules": list(map(module_object, process.modules)),
    }


def _thread(thread: Thread) -> dict[str, object]:
    wait = thread.waiting_on
    return {
        "tid": thread.tid,
        "ns_tid": thread.ns_tid,
        "name": thread.name,
        "state": thread.state,
        "holds_gil": thread.holds_gil,
        "waiting_on": wait and {"syscall": wait.syscall, "detail": None, "owner_tid": None},
        "truncated": thread.truncated,
        "paused": thread.paused,
        "notes": list(thread.notes),
        "frames": [_frame(frame) for frame in thread.frames],
    }


def _frame(frame: Frame) -> dict[str, object]:
    common: dict[str, object] = {
        "kind": frame.kind,
        "name": frame.name,
        "file": frame.file,
        "line": frame.line,
    }
    if frame.kind == "python":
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
