"""stackpeek doctor"""

import argparse
import os
import sys

import stackpeek
from stackpeek.api.options import checked_procfs
from stackpeek.cli import arguments, console, sources
from stackpeek.formats.modules import module_object, module_text
from stackpeek.formats.terminal import Palette, wants_color
from stackpeek.linux.abilities import Ability, abilities


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Show what these rights and this kernel allow. For a process, also show how each of its\n"
        "modules is opened, where its names come from, and what would improve them."
    )
    parser.set_defaults(run=run)
    parser.add_argument(
        "target", nargs="?", type=arguments.pid, metavar="PID", help="as on the host"
    )
    arguments.add_process(parser)
    arguments.add_output_options(parser, "print one JSON document")
    arguments.add_debug_options(parser)


def run(options: argparse.Namespace) -> int:
    found = list(abilities(checked_procfs(options.procfs)))
    options.download = False  # for all of a process's libraries, that would take long
    pid, modules, failure = None, [], None
    try:
        if pid := arguments.resolve_pid(options.target or options.pid, options):
            modules = sources.make_symbolizer(options).process(pid).modules()
    except stackpeek.StackpeekError as error:
        failure = str(error)
    if options.json:
        document = {
            "version": stackpeek.__version__,
            "kernel": os.uname().release,
            "abilities": [
                {"name": a.name, "available": not a.obstacle, "obstacle": a.obstacle} for a in found
            ],
            "pid": pid,
            "modules": list(map(module_object, modules)),
            "error": failure,
        }
        console.write(console.json_lines([document]))
    else:
        palette = Palette(wants_color(sys.stdout) and not options.no_color)
        who = (
            f"stackpeek {stackpeek.__version__} as uid {os.geteuid()} on Linux {os.uname().release}"
        )
        console.write([palette.heading(who) + "\n", *(_ability_text(a, palette) for a in found)])
        console.write("\n" + module_text(module) for module in modules)
    if failure:
        console.error(failure)
    return console.FAILED if failure else console.DONE


def _ability_text(ability: Ability, palette: Palette) -> str:
    if ability.obstacle is None:
        return f"  yes  {ability.summary}\n"
    return f"  {palette.alert(f'no   {ability.summary}: {ability.obstacle}')}\n"
