"""stackpeek dump"""

import argparse
import sys

import stackpeek
from stackpeek.cli import arguments, console, sources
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
    parser.set_defaults(run=run)
    parser.add_argument("pids", nargs="*", type=arguments.pid, metavar="PID", help="as on the host")
    parser.add_argument(
        "-p",
        "--pid",
        action="append",
        type=arguments.pid,
        default=[],
        help="the same as a bare PID",
    )
    arguments.add_namespace_options(parser)
    arguments.add_output_options(parser, "print one JSON document, with every frame")

    parser.add_argument("--native", action="store_true", help="show native frames (the default)")
    frames = parser.add_mutually_exclusive_group()
    for flag, text in (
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
    report = _report(options)
    if options.json:
        from stackpeek.formats.report_json import report_object

        console.write(console.json_lines([report_object(report)]))
    else:
        console.write([_text(report, options)])
    for process in report.processes:
        if options.verbose:
            sources.show_modules(process.modules)
        for message in process.warnings:
            console.warning(message)
    for failure in report.errors:
        console.error(failure.message)
    if not report.errors:
        return console.DONE
    return console.PARTLY_DONE if report.processes else console.FAILED


def _report(options: argparse.Namespace) -> stackpeek.Report:
    given = [*options.pids, *options.pid]
    if not given and options.ns_pid is None:
        options.parser.error("name the process: give its PID, or --ns-pid")
    try:
        return stackpeek.dump(
            *filter(None, (arguments.resolve_pid(pid, options) for pid in given or [None])),
            native=not options.no_native,
            stop=options.stop,
            debug_dirs=options.debug_dirs,
            debug_info=options.debug_info,
            download=options.download,
            procfs=options.procfs,
        )
    except stackpeek.BadFileError:  # an option is at fault, not the target
        raise
    except stackpeek.StackpeekError as error:
        return stackpeek.Report(
            (), (stackpeek.Failure(str(options.ns_pid or given[0]), str(error)),)
        )


def _text(report: stackpeek.Report, options: argparse.Namespace) -> str:
    from stackpeek.formats.report_text import Style, report_text

    palette = Palette(wants_color(sys.stdout) and not options.no_color)
    return report_text(report, Style(palette, not options.native_all, options.native_last))
