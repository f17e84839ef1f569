"""stackpeek doctor: show what works on this machine, and where a process's symbols come from."""

import argparse

from stackpeek.api import doctor
from stackpeek.api.options import SymbolOptions, absolute_paths
from stackpeek.cli import console
from stackpeek.cli.options import basic, targets
from stackpeek.formats.doctor import doctor_object, doctor_text

_EXAMPLES = """\
examples:
  stackpeek doctor                       what can this user do on this machine?
  stackpeek doctor 4139                  why do this process's frames lack names or lines?
  stackpeek doctor --container trainer   the same for every program in a container
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Show which features your permissions and this kernel allow. For a process, also show how\n"
        "its program and libraries are opened, where their symbols come from, and how to get\n"
        "more. Processes that map the same code are shown once."
    )
    parser.epilog = _EXAMPLES
    parser.set_defaults(run=run)
    targets.add_options(parser)
    basic.add_procfs(parser)
    basic.add_timeout(parser)
    basic.add_output_options(parser, "print one JSON document")
    basic.add_debug_options(parser)


def run(options: argparse.Namespace) -> int:
    named = targets.get_targets(options)
    debug_dirs = absolute_paths(options.debug_dirs)
    symbols = SymbolOptions(debug_dirs, options.debug_info, procfs=options.procfs)
    report = doctor.check(named, symbols, options.timeout, console.listener())
    if options.json:
        console.write(console.json_lines([doctor_object(report, named)]))
    else:
        console.write(doctor_text(report, console.palette(options.no_color)))
    for message in report.errors:
        console.error(message)
    return console.exit_status(bool(report.programs), bool(report.errors))
