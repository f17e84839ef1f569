"""The flags that name the process, file or kernel to symbolize, and the code that opens it."""

import argparse
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar

import stackpeek
from stackpeek.cli import console
from stackpeek.cli.options import basic

if TYPE_CHECKING:
    from stackpeek.isolation.server import Caller

_Result = TypeVar("_Result")


def add_process(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-p", "--pid", type=basic.pid, help="the process's PID on the host")
    parser.add_argument(
        "--ns-pid",
        type=basic.pid,
        metavar="N",
        help="the process with PID N inside a container; -p then says which container",
    )
    basic.add_procfs(parser)
    basic.add_timeout(parser)


def add_path(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("-p", "--path", required=True, help=help)


def add_elf(parser: argparse.ArgumentParser) -> None:
    add_path(
        parser,
        "a program, library, debug file, object file or kernel module; in an archive, as "
        "app.apk!/lib/libapp.so",
    )
    parser.add_argument(
        "-j",
        "--section",
        metavar="NAME",
        help="addresses are offsets into this section (default for a .o or .ko file: .text)",
    )


def add_kernel(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kallsyms", metavar="FILE", help="a copy of /proc/kallsyms, or '' to use none"
    )
    parser.add_argument("--vmlinux", metavar="FILE", help="the kernel image with debug information")
    basic.add_procfs(parser)


def add_addresses(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "addresses",
        nargs="*",
        metavar="ADDRESS",
        help="hexadecimal, with or without 0x (default: read from standard input)",
    )


def make_symbolizer(
    options: argparse.Namespace, on_warning: Callable[[str], None] = console.warning
) -> "stackpeek.Symbolizer":
    names = ("debug_dirs", "debug_info", "download", "procfs")
    settings = {name: getattr(options, name) for name in names if name in options}
    return stackpeek.Symbolizer(on_warning=on_warning, **settings)


class SourceHandle:
    """Opens the process, file or kernel that the flags name, and runs functions on its `Source`.

    `options.source` is the name of the `Symbolizer` method that opens it.

    A process is opened in a worker, because its files may be on a file system that hangs.
    """

    def __init__(self, options: argparse.Namespace) -> None:
        self._is_verbose = options.verbose
        self._shown_modules: set[str | None] = {None}
        self._worker = None
        if options.source == "process":
            from stackpeek.isolation.worker import Worker

            create = partial(_open_process, options, _get_pid(options))
            self._timeout = options.timeout
            self._worker = Worker(create, on_warning=console.warning)
            self.call(id)  # report a wrong PID before any input is read
        elif options.source == "kernel":
            symbolizer = make_symbolizer(options)
            self._source = symbolizer.kernel(kallsyms=options.kallsyms, vmlinux=options.vmlinux)
        elif "section" in options:
            self._source = make_symbolizer(options).elf(options.path, section=options.section)
        else:
            self._source = getattr(make_symbolizer(options), options.source)(options.path)

    @property
    def has_worker(self) -> bool:
        return self._worker is not None

    def call(self, function: "Callable[[stackpeek.Source], _Result]") -> _Result:
        """Return `function(source)`. The function and its result must be picklable."""
        if self._worker is None:
            return function(self._source)
        try:
            return self._worker.call(function, stall_timeout=self._timeout)
        except stackpeek.TimedOutError as error:
            advice = "`stackpeek dump` can work without opening the process's files."
            raise stackpeek.TimedOutError(f"{error} {advice}") from None

    def log_modules(self, paths: Iterable[str | None]) -> None:
        """With -v, describe each module the first time that it gives a result."""
        if self._is_verbose and (new := set(paths) - self._shown_modules):
            self._shown_modules |= new
            console.show_modules(
                self.call(partial(stackpeek.Source.modules, paths=list(filter(None, new))))
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker is not None:
            self._worker.close()


def _get_pid(options: argparse.Namespace) -> int:
    if options.ns_pid is not None:
        return stackpeek.host_pid(options.ns_pid, within=options.pid, procfs=options.procfs)
    if options.pid is None:
        options.parser.error("name the process: -p PID or --ns-pid N")
    return int(options.pid)


def _open_process(options: argparse.Namespace, pid: int, caller: "Caller") -> "stackpeek.Source":
    return make_symbolizer(options, caller.warn).process(pid)
