"""stackpeek dump"""

import argparse

import stackpeek
from stackpeek.cli import arguments, stacks
from stackpeek.linux import deadline

_EXAMPLES = """\
examples:
  stackpeek dump 4139             a process, by the PID that the host shows
  stackpeek dump --ns-pid 57      by the PID that its container shows
  stackpeek dump 4139 --repeat 5  is it stuck, or only slow?
  stackpeek dump 4139 --json      everything, for a program to read
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Show every thread's stack, with Python, native and kernel frames in one.\n"
        "Sleeping threads are read as they sleep; running ones pause briefly, one at a time."
    )
    parser.epilog = _EXAMPLES
    parser.set_defaults(run=run)
    arguments.add_pids(parser)
    arguments.add_namespace_options(parser)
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
    parser.add_argument(
        "--repeat",
        type=arguments.count,
        default=1,
        metavar="N",
        help="look N times, and say of each thread whether it moved",
    )
    for flag, default, text in (
        ("--interval", 1, "seconds between two looks"),
        ("--timeout", 30, "seconds that one look at a process may take"),
    ):
        described = f"{text} (default: {default})"
        parser.add_argument(
            flag, type=arguments.seconds, default=default, metavar="S", help=described
        )
    stacks.add_options(parser)


def run(options: argparse.Namespace) -> int:
    given = [*options.pids, *options.pid]
    if not given and options.ns_pid is None:
        options.parser.error("name the process: give its PID, or --ns-pid")
    try:
        report = stackpeek.dump(
            *arguments.resolve_pids(options),
            stop=options.stop,
            repeat=options.repeat,
            interval=options.interval,
            timeout=options.timeout,
            procfs=options.procfs,
            _run=deadline.in_child,
            **stacks.keywords(options),
        )
    except stackpeek.BadFileError:  # an option is at fault, not the target
        raise
    except stackpeek.StackpeekError as error:
        failure = stackpeek.Failure(str(options.ns_pid or given[0]), str(error))
        report = stackpeek.Report((), (failure,))
    return stacks.show(report, options)
