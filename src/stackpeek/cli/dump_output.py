"""Print or save the result of `dump`, `diagnose`, `core` or `report`, with its warnings."""

import argparse
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from stackpeek.api.report import Report, encode_text, make_report, render_report, report_format_for
from stackpeek.cli import console
from stackpeek.errors import BadFileError
from stackpeek.formats.messages import condense
from stackpeek.model.process import Process
from stackpeek.model.report import Failure

if TYPE_CHECKING:
    from stackpeek.api.dump_options import DumpOptions
    from stackpeek.api.merge import DumpDocument
    from stackpeek.model.targets import ClusterOptions, Targets


def add_no_group(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-group",
        action="store_true",
        help="show every process, instead of one for each group with the same stack",
    )


class DumpOutput:
    """Where a dump goes and in which format. A path that cannot be written is refused at once."""

    def __init__(
        self, options: argparse.Namespace, path: str | None = None, kind: type[Report] = Report
    ) -> None:
        """`kind` is the class of report that merged dumps are shown as."""
        self.has_findings = False
        self._kind = kind
        self._options = options
        self._file = None
        if path is not None and path != "-":
            from stackpeek.api.output_file import OutputFile

            self._file = OutputFile(path)
        try:
            self._format = report_format_for(path or "")
        except BadFileError as error:
            options.parser.error(str(error))
        if getattr(options, "format", None) == "html":
            self._format = "html"
        if options.json and self._format == "html":
            options.parser.error("--json does not go with HTML output")
        if options.json:
            self._format = "json"

    def skip_hidden_lines(self, options: "DumpOptions") -> "DumpOptions":
        """Return options that skip the C library's source lines, if `show` would hide them."""
        is_folded = self._format == "text" and not (
            self._options.native_all or self._options.verbose
        )
        return options._replace(symbols=options.symbols._replace(system_lines=not is_folded))

    def load_formatter(self) -> None:
        """Import what `show` needs."""
        render_report(Report(()), "json" if self._format == "json" else "text")

    def show(self, report: Report) -> int:
        """Write the report, and return the exit status."""
        from stackpeek.formats.stack_text import Style

        options = self._options
        is_plain = options.no_color or self._file is not None or self._format == "html"
        style = Style(console.palette(is_plain), not options.native_all, options.native_last)
        group = not getattr(options, "no_group", False)
        self.has_findings = bool(report.findings)
        content = self._write_or_keep(render_report(report, self._format, style, group))
        return self._finish(content, report.processes, report.errors)

    def show_merged(self, documents: "Iterable[DumpDocument | Failure]") -> int:
        """Merge the dumps of several nodes or files, write them, and return the exit status."""
        from stackpeek.api.merge import DumpMerger, without_native_frames

        merger = DumpMerger()
        if self._format == "json":
            content = self._write_or_keep(merger.stream_json(documents))
            self.has_findings = merger.has_findings
            return self._finish(content, merger.processes, merger.errors)
        for document in documents:
            merger.add(document)
        processes = merger.processes_by_rank()
        if self._options.no_native:
            processes = without_native_frames(processes)
        return self.show(self._kind(*make_report(processes, merger.errors)))

    def show_remote(
        self, named: "Targets", options: "DumpOptions", cluster: "ClusterOptions"
    ) -> int:
        """Dump other nodes. Once they have been asked, Ctrl-C shows the dumps that have arrived."""
        from stackpeek.api.remote import RemoteDump
        from stackpeek.cli import signals

        remote = RemoteDump(named, options, cluster, console.listener())
        with signals.handled_by(signals.raise_interrupt), remote:
            return self.show_merged(signals.while_iterating(remote.documents(), remote.interrupt))

    def _write_or_keep(self, pieces: Iterable[str]) -> bytes:
        """Write the pieces to standard output as they come, or return them for the file."""
        if self._file:
            return encode_text(pieces)
        console.write_each(pieces)
        return b""

    def _finish(
        self, content: bytes, processes: Sequence[Process], errors: Sequence[Failure]
    ) -> int:
        if self._file and processes:  # a report of errors alone must not replace an older dump
            self._file.write(content)
        if self._options.verbose:
            console.show_modules(dict.fromkeys(m for process in processes for m in process.modules))
        for message in condense(m for process in processes for m in process.warnings):
            console.warning(message)
        for message in condense(failure.message for failure in errors):
            console.error(message)
        if not (processes or errors):
            console.error("the dumps hold no process. Dump the job while it runs.")
        return console.exit_status(bool(processes), bool(errors) or not processes)
