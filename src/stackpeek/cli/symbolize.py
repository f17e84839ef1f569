"""stackpeek symbolize"""

import argparse
import sys
from collections.abc import Callable

import stackpeek
from stackpeek.cli import arguments, console
from stackpeek.cli.address_input import AddressInput
from stackpeek.formats.symbols import symbol_object, symbol_text

_Open = Callable[[stackpeek.Symbolizer, argparse.Namespace], stackpeek.Source]

_EXAMPLES = """\
examples:
  stackpeek symbolize process -p 4139 0x7faa0876984b
  stackpeek symbolize elf -p ./hello 11b4 11c0
  stackpeek symbolize elf -p ./hello --json < addresses.txt
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "Turn addresses into function, file, line and inlined calls."
    parser.epilog = _EXAMPLES
    sources = parser.add_subparsers(metavar="SOURCE", required=True)

    def add(name: str, summary: str, open_source: _Open) -> argparse.ArgumentParser:
        source = sources.add_parser(name, help=summary, description=f"Name {summary}.")
        source.set_defaults(run=run, open_source=open_source, usage_error=source.error)
        source.add_argument(
            "addresses",
            nargs="*",
            metavar="ADDRESS",
            help="hexadecimal, with or without 0x; if there is none, standard input is read",
        )
        arguments.add_output_options(source, "print one JSON object for each address")
        arguments.add_debug_options(source)
        return source

    process = add("process", "the runtime addresses of a live process", _open_process)
    process.add_argument("-p", "--pid", type=arguments.pid, help="its PID on the host")
    arguments.add_ns_pid(process)

    elf = add("elf", "the addresses of a file, as nm prints them", lambda s, o: s.elf(o.path))
    elf.add_argument("-p", "--path", required=True, help="a program, library or debug file")


def _open_process(
    symbolizer: stackpeek.Symbolizer, options: argparse.Namespace
) -> stackpeek.Source:
    pid = arguments.resolve_pid(options.pid, options.ns_pid)
    return symbolizer.process(pid or options.usage_error("name the process: -p PID or --ns-pid N"))


def run(options: argparse.Namespace) -> int:
    symbolizer = stackpeek.Symbolizer(
        debug_dirs=options.debug_dirs, debug_info=options.debug_info, on_warning=console.warning
    )
    source = options.open_source(symbolizer, options)
    render = _json_line if options.json else symbol_text
    batches = AddressInput(options.addresses)
    for batch in batches:
        sys.stdout.writelines(map(render, source.symbolize(batch)))
        sys.stdout.flush()
    return batches.exit_status


def _json_line(found: stackpeek.Symbol | stackpeek.Miss) -> str:
    import json

    return json.dumps(symbol_object(found)) + "\n"
