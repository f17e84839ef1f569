"""The options that several commands take."""

import argparse
from typing import Any, NoReturn

import stackpeek
from stackpeek.cli import console


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares its start.
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options
        )

    def error(self, message: str) -> NoReturn:
        console.error(f"{message.rstrip('.')}. See `{self.prog} --help`.")
        raise SystemExit(console.WRONG_USAGE)


def pid(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 11 and int(text) > 0):
        raise argparse.ArgumentTypeError(f"'{text}' is not a PID. Give a number, as `ps` shows it")
    return int(text)


def add_ns_pid(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ns-pid",
        type=pid,
        metavar="N",
        help="the process whose PID is N inside a container; a PID given too picks the container",
    )


def resolve_pid(given: int | None, ns_pid: int | None) -> int | None:
    return given if ns_pid is None else stackpeek.host_pid(ns_pid, within=given)


def add_debug_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--debug-dirs",
        action="extend",
        type=lambda text: [folder for folder in text.split(":") if folder],
        default=[],
        metavar="DIR[:DIR]",
        help="folders on the host with debug files, or copies of the libraries",
    )
    parser.add_argument(
        "--no-debug-syms",
        dest="debug_info",
        action="store_false",
        help="use symbol tables only: no debug files, lines or inlined calls",
    )


def add_output_options(parser: argparse.ArgumentParser, json_help: str) -> None:
    parser.add_argument("--json", action="store_true", help=json_help)
    parser.add_argument("--no-color", action="store_true", help="never use colour")
