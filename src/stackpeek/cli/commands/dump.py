"""stackpeek dump: show the stacks of live processes."""

import argparse
import os
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from stackpeek.api.dump_options import DumpOptions
from stackpeek.api.dumps import dump_local
from stackpeek.cli import console, dump_output
from stackpeek.cli.dump_output import DumpOutput
from stackpeek.cli.options import basic, stacks, targets
from stackpeek.errors import StackpeekError
from stackpeek.formats.messages import describe_targets
from stackpeek.linux.namespaces import PROCFS
from stackpeek.linux.status import Status
from stackpeek.model.process import Process
from stackpeek.model.targets import Targets

if TYPE_CHECKING:
    from stackpeek.api.hang_watch import Stuck

_EXAMPLES = """\
examples:
  stackpeek dump 4139                  a process, by the PID that the host shows
  stackpeek dump 4139 --children       torchrun or mpirun, and all its ranks
  stackpeek dump --container trainer   every process of a container
  stackpeek dump --slurm-job 81235     compare the ranks of a Slurm job
  stackpeek dump 4139 --repeat 5       tell a stuck process from a slow one
  stackpeek dump 4139 --json           print every frame as JSON
  stackpeek dump 4139 --when-stuck 300 -o dumps &    save a dump after a hang of 300 s

`stackpeek diagnose` takes the same targets, and names the cause of a hang.
"""
_LAUNCHERS = frozenset(
    ("torchrun", "torch.distributed.run", "deepspeed", "mpirun", "mpiexec", "prterun", "orterun")
)
_FRAMEWORK_KIB = 100_000  # a process with this much library code is likely to be a rank
_MODULES_FOR_RANKS = (
    "analysis.ranks.findings",
    "formats.dumps.collectives_text",
    "formats.findings.sentences",
    "formats.findings.text",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [PID ...]"
    parser.description = (
        "Show every thread's stack, with its Python, native and kernel frames merged.\n"
        "Sleeping threads are read without stopping them. Running threads are stopped\n"
        "briefly, one at a time."
    )
    parser.epilog = _EXAMPLES
    parser.set_defaults(run=run, stop="needed")
    targets.add_options(parser)
    basic.add_procfs(parser)
    targets.add_cluster_options(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="PATH",
        help="write to this file: HTML for .html, JSON for .json, otherwise text; "
        "with --when-stuck, the directory for the dumps",
    )
    parser.add_argument(
        "--when-stuck",
        type=basic.seconds,
        metavar="S",
        help="keep watching, and save a dump whenever the target is stuck for S seconds",
    )
    dump_output.add_no_group(parser)
    stops = parser.add_mutually_exclusive_group()
    stops.add_argument(
        "--stop",
        action="store_const",
        const="all",
        help="stop all threads together, so that their stacks are from the same moment",
    )
    stacks.add_no_block(stops)
    parser.add_argument(
        "--repeat",
        type=basic.count,
        default=1,
        metavar="N",
        help="take N dumps, and show for each thread whether it moved",
    )
    parser.add_argument(
        "--interval",
        type=basic.seconds,
        default=1,
        metavar="S",
        help="seconds between the dumps of --repeat (default: 1)",
    )
    basic.add_timeout(parser, "the dump of one process, or for another node")
    stacks.add_options(parser)


def run(options: argparse.Namespace) -> int:
    if options.when_stuck is not None:
        return _watch(options)
    named = targets.require_targets(options)
    return _dump(named, options, DumpOutput(options, options.output))


def _get_dump_options(options: argparse.Namespace) -> DumpOptions:
    return stacks.get_dump_options(options)._replace(
        repeat=options.repeat, interval=options.interval
    )


def _dump(named: Targets, options: argparse.Namespace, output: DumpOutput) -> int:
    if named.is_remote:
        return output.show_remote(
            named, _get_dump_options(options), targets.get_cluster_options(options)
        )
    dump_options = output.skip_hidden_lines(_get_dump_options(options))
    report = dump_local(named, dump_options, meanwhile=partial(_preload, named, output))
    status = output.show(report)
    if len(report.processes) == 1 and not (options.children or options.json):
        _suggest_children(report.processes[0])
    return status


def _preload(named: Targets, output: DumpOutput) -> None:
    """Import what is needed after the dump. That takes up to 20 ms, and can overlap with it."""
    output.load_formatter()
    with suppress(OSError):
        sizes = (Status(f"{PROCFS}/{pid}/status").field("VmLib") for pid in named.pids[:1])
        if named.children or any(int(size[:-2] or 0) > _FRAMEWORK_KIB for size in sizes):
            for module in _MODULES_FOR_RANKS:
                import_module(f"stackpeek.{module}")


def _suggest_children(process: Process) -> None:
    """Suggest --children for a launcher, whose own stack shows only that it waits."""
    if _LAUNCHERS.intersection(map(os.path.basename, process.command[:3])):
        console.note(f"process {process.pid} is a launcher. Add --children to compare its ranks.")


def _watch(options: argparse.Namespace) -> int:
    from stackpeek.api.watch_directory import create_directory, new_path
    from stackpeek.api.watch_targets import watch_for_hangs

    if targets.get_targets(options).needs_kubectl:
        options.parser.error(
            "--when-stuck watches this machine only. On the pod's node, give --pod with --local"
        )
    if options.output in (None, "-"):
        options.parser.error("--when-stuck saves dumps, so name a directory with -o")
    if targets.get_targets(options).is_empty and os.environ.get("SLURM_JOB_ID", "").isdecimal():
        options.slurm_job = os.environ["SLURM_JOB_ID"]
    named, seconds = targets.require_targets(options), options.when_stuck
    create_directory(options.output)
    cluster = targets.get_cluster_options(options)
    checks = watch_for_hangs(
        named, seconds, _get_dump_options(options), cluster, console.listener()
    )
    for number, stuck in enumerate(checks):
        if number == 0:
            console.note(f"watching {describe_targets(named)}; dumps go to {options.output}")
        if stuck:
            _save_dump(named, options, stuck, new_path(options.output, "stuck"))
    return console.DONE


def _save_dump(named: Targets, options: argparse.Namespace, stuck: "Stuck", path: str) -> None:
    """Save the watcher's report, or a new dump for --repeat, --stop, --no-native or --tasks."""
    needs_dump = options.repeat > 1 or options.stop == "all" or options.no_native or options.tasks
    try:
        output = DumpOutput(options, path)
        status = _dump(named, options, output) if needs_dump else output.show(stuck.report)
        if status != console.FAILED:
            console.note(f"{stuck.headline}. See the dump with: stackpeek report {path}")
    except StackpeekError as error:
        console.error(f"{stuck.headline}, but {error}")
    for finding in stuck.report.findings[:1]:
        console.note(finding.summary)
