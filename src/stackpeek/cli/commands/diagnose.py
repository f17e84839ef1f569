"""stackpeek diagnose: say why a process hangs."""

import argparse

from stackpeek.api.diagnosis import DEFAULT_DURATION, diagnose_local
from stackpeek.api.report import Diagnosis
from stackpeek.cli import console
from stackpeek.cli.dump_output import DumpOutput
from stackpeek.cli.options import basic, stacks, targets
from stackpeek.errors import BadFileError, StackpeekError
from stackpeek.formats.messages import describe_targets
from stackpeek.model.report import Failure

_EXAMPLES = """\
examples:
  stackpeek diagnose 4139                  a process, or torchrun or mpirun with its ranks
  stackpeek diagnose --container trainer   every process of a container
  stackpeek diagnose --slurm-job 81235     which rank of a Slurm job do the others wait for?
  stackpeek diagnose --selector job=train  the same for Kubernetes pods
  stackpeek diagnose 4139 -d 30            observe for longer, if a step takes several seconds
  stackpeek diagnose 4139 -o hang.json     save it all, for `stackpeek report`

The exit status is 4 if a cause was found, and 0 if not.
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [PID ...]"
    parser.description = (
        "Observe processes and their descendants for a few seconds, and say why they hang.\n"
        "The processes keep running."
    )
    parser.epilog = _EXAMPLES
    parser.set_defaults(run=run, stop="needed", no_native=False, native_last=False, tasks=True)
    targets.add_options(parser)
    targets.add_cluster_options(parser)
    parser.add_argument(
        "-d",
        "--duration",
        type=basic.seconds,
        default=DEFAULT_DURATION,
        metavar="S",
        help=f"observe for S seconds (default: {DEFAULT_DURATION:g})",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="write to this file: HTML for .html, JSON for .json, otherwise text",
    )
    stacks.add_no_block(parser)
    basic.add_timeout(parser, "the dump of one process, or for another node")
    basic.add_output_options(parser, "print one JSON document, with the findings and every frame")
    parser.add_argument(
        "--native-all", action="store_true", help="show every frame of the threads involved"
    )
    stacks.add_locals(parser)
    stacks.add_search_options(parser)
    basic.add_procfs(parser)


def run(options: argparse.Namespace) -> int:
    named = targets.require_targets(options)._replace(children=True)
    output = DumpOutput(options, options.output, Diagnosis)
    dump_options = stacks.get_dump_options(options)
    if named.is_remote:
        cluster = targets.get_cluster_options(options)
        status = output.show_remote(
            named, dump_options._replace(observation=options.duration), cluster
        )
    else:
        try:
            report = diagnose_local(named, output.skip_hidden_lines(dump_options), options.duration)
        except BadFileError:
            raise
        except StackpeekError as error:
            name = named.ns_pid or next(iter(named.pids), describe_targets(named))
            report = Diagnosis((), (Failure(str(name), str(error)),))
        status = output.show(report)
    if options.output not in (None, "-") and status != console.FAILED:
        verdict = "found a cause" if output.has_findings else "found no cause"
        console.note(f"{verdict}, and saved the diagnosis in {options.output}.")
    return console.HANG_FOUND if output.has_findings else status
