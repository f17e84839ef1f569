"""stackpeek dump"""

import argparse
import sys

import stackpeek
from stackpeek.cli import arguments, console
from stackpeek.formats.terminal import Palette, wants_color

_EXAMPLES = """\
examples:
  stackpeek dump 4139             a process, by the PID that the host shows
  stackpeek dump --ns-pid 57      by the PID that its container shows
  stackpeek dump 4139 --json      everything, for a program to read
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Show every thread's stack, with Python and native frames in one.\n"
        "Sleeping threads are read as they sleep; running ones pause briefly, one at a time."
    )
    parser.epilog = _EXAMPLES
    parser.set_defaults(run=run, usage_error=parser.error)
    parser.add_argument("pids", nargs="*", type=arguments.pid, metavar="PID", help="as on the host")
    parser.add_argument(
        "-p",
        "--pid",
        action="append",
        type=arguments.pid,
        default=[],
        help="the same as a bare PID",
    )
    arguments.add_ns_pid(parser)
    arguments.add_output_options(parser, "print one JSON document, with every frame")

    frames = parser.add_mutually_exclusive_group()
    for flag, text in (
        ("--native", "show native frames (the default)"),
        ("--no-native", "show Python frames only"),
        ("--native-last", "show only the native frames below the last Python frame"),
        ("--native-all", "fold and shorten nothing"),
    ):
        frames.add_argument(flag, action="store_true", help=text)

    stops = parser.add_mutually_exclusive_group()
    stops.add_argument(
        "--stop",
        action="store_const",
        const="all",
        help="stop all threads together, for one consistent picture",
    )
    stops.add_argument(
        "--no-block",
        "--nonblocking",
        dest="stop",
        action="store_const",
        const="never",
        help="stop no thread; a running one then has no native frames",
    )
    parser.set_defaults(stop="needed")
    arguments.add_debug_options(parser)


def run(options: argparse.Namespace) -> int:
    given = [*options.pids, *options.pid] or [None]
    pids = [pid for each in given if (pid := arguments.resolve_pid(each, options.ns_pid))]
    if not pids:
        options.usage_error("name the process: give its PID, or --ns-pid")
    try:
        report = stackpeek.dump(
            *pids,
            native=not options.no_native,
            stop=options.stop,
            debug_dirs=options.debug_dirs,
            debug_info=options.debug_info,
        )
    except stackpeek.StackpeekError as error:
        report = stackpeek.Report(
            (), tuple(stackpeek.Failure(str(p), str(error)) for p in pids[:1])
        )
    sys.stdout.write(_json(report) if options.json else _text(report, options))
    sys.stdout.flush()
    for process in report.processes:
        for message in process.warnings:
            console.warning(message)
    for failure in report.errors:
        console.error(failure.message)
    if not report.errors:
        return console.DONE
    return console.PARTLY_DONE if report.processes else console.FAILED


def _json(report: stackpeek.Report) -> str:
    import json

    from stackpeek.formats.report_json import report_object

    return json.dumps(report_object(report)) + "\n"


def _text(report: stackpeek.Report, options: argparse.Namespace) -> str:
    from stackpeek.formats.report_text import Style, report_text

    palette = Palette(wants_color(sys.stdout) and not options.no_color)
    return report_text(report, Style(palette, not options.native_all, options.native_last))
