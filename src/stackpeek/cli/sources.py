"""From a command's options to the source that it works on."""

import argparse
from collections.abc import Iterable

import stackpeek
from stackpeek.cli import arguments, console


def make_symbolizer(options: argparse.Namespace) -> "stackpeek.Symbolizer":
    names = ("debug_dirs", "debug_info", "download", "procfs")
    settings = {name: getattr(options, name) for name in names if name in options}
    return stackpeek.Symbolizer(on_warning=console.warning, **settings)


def open_process(options: argparse.Namespace) -> "stackpeek.Source":
    pid = arguments.resolve_pid(options.pid, options)
    if pid is None:
        options.parser.error("name the process: -p PID or --ns-pid N")
    from stackpeek.cli import patience

    patience.guard(options, "`stackpeek dump` can do with the process's memory alone.")
    return make_symbolizer(options).process(pid or 0)


def open_elf(options: argparse.Namespace) -> "stackpeek.Source":
    return make_symbolizer(options).elf(options.path)


def open_kernel(options: argparse.Namespace) -> "stackpeek.Source":
    return make_symbolizer(options).kernel(kallsyms=options.kallsyms, vmlinux=options.vmlinux)


class ModuleLog:
    """What -v prints: each module once, when it first gives an answer."""

    def __init__(self, source: "stackpeek.Source", options: argparse.Namespace) -> None:
        self._source = source if options.verbose else None
        self._shown: set[str | None] = {None}

    def show(self, paths: Iterable[str | None]) -> None:
        if self._source is not None and (new := set(paths) - self._shown):
            self._shown |= new
            show_modules(self._source.modules([path for path in new if path]))


def show_modules(modules: Iterable[stackpeek.Module]) -> None:
    from stackpeek.formats.modules import module_text

    console.tell("".join(map(module_text, modules)))
