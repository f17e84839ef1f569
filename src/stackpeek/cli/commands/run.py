"""stackpeek run: run a command, and explain it if it hangs."""

import argparse

from stackpeek.api.supervisor.protocol import DEFAULT_SECONDS, RunOptions
from stackpeek.cli.options import basic

_EXAMPLES = """\
examples:
  stackpeek run -- python train.py                        explain a hang, and let it run on
  stackpeek run --when-stuck 600 --kill -- make test      explain it, and exit with 124
  stackpeek run -o dumps -- srun python train.py          in a batch script: all nodes
  srun stackpeek run -o /shared/dumps -- torchrun ...     a file for each node

The exit status is the command's, or 124 if --kill ended it.
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--when-stuck S] [--kill] [-o DIR] -- COMMAND..."
    parser.description = (
        "Run a command. When it is stuck, print why and save a dump. A dump is also saved\n"
        "at SIGTERM, and before a Slurm job's time limit. This needs no privileges."
    )
    parser.epilog = _EXAMPLES
    parser.set_defaults(run=run)
    parser.add_argument(
        "--when-stuck",
        type=basic.seconds,
        default=DEFAULT_SECONDS,
        metavar="S",
        help="how long a hang must last; choose more than the longest single call or wait of a "
        f"healthy run (default: {DEFAULT_SECONDS})",
    )
    parser.add_argument(
        "--kill",
        action="store_true",
        help="after the dump, end the command and all its descendants, and exit with 124",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="DIR",
        help="the directory for the dumps (default: stackpeek-dumps, made when needed)",
    )
    parser.add_argument("misplaced", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(options: argparse.Namespace) -> int:
    if options.misplaced or not options.command:
        options.parser.error("give the command to run after --")
    from stackpeek.api.supervisor.front import run_command

    return run_command(
        options.command, RunOptions(options.when_stuck, options.kill, options.output)
    )
