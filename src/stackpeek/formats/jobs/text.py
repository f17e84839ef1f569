"""A dump of a job as text: the findings, then each group once, the outliers first."""

from collections.abc import Iterator, Sequence

from stackpeek.formats.jobs import findings
from stackpeek.formats.jobs.overview import Cohort, Overview
from stackpeek.formats.report_text import process_lines
from stackpeek.formats.stack_text import Style
from stackpeek.formats.terminal import printable
from stackpeek.model import Failure

_MOST_IN_FULL = 3
_MOST_WITH_STACK = 8
_MOST_LISTED = 12
_MOST_VARIANTS = 6


def job_text(overview: Overview, errors: Sequence[Failure], style: Style) -> str:
    return "".join(line + "\n" for line in _lines(overview, errors, style))


def _lines(overview: Overview, errors: Sequence[Failure], style: Style) -> Iterator[str]:
    palette, majority = style.palette, overview.majority
    yield palette.heading(findings.heading(overview))
    yield from map(palette.alert, findings.findings(overview, errors))
    rest = [cohort for cohort in overview.cohorts if cohort is not majority]
    in_full = _MOST_IN_FULL if overview.has_ranks else _MOST_WITH_STACK
    for index, cohort in enumerate(rest[:_MOST_WITH_STACK]):
        yield from ("", *cohort_lines(cohort, overview, style, index < in_full))
    yield from _listed("More groups", rest[_MOST_WITH_STACK:], style)
    if majority:
        in_full = len(rest) == 0 or not overview.has_ranks
        yield from ("", *cohort_lines(majority, overview, style, bool(in_full)))
    yield from _listed("Processes without a rank", overview.others, style)
    yield from ("", palette.faint("--no-group shows every thread of every process."))


def cohort_lines(cohort: Cohort, overview: Overview, style: Style, in_full: bool) -> Iterator[str]:
    """With one of its processes for an example: in full, or only its main thread."""
    palette, majority = style.palette, overview.majority
    kind = "Outlier" if cohort.shared is not None else "Group"
    kind = "Majority" if cohort is majority and len(overview.cohorts) > 1 else kind
    yield palette.heading(f"== {kind}: {findings.who(cohort.processes)}")
    if majority and cohort.shared is not None:
        yield palette.alert(findings.sentence(findings.parting(cohort, majority)))
    example = cohort.processes[0]
    if not in_full:
        main = [thread for thread in example.threads if thread.frames][:1]
        yield from process_lines(example._replace(tasks=None), style, main)
    else:
        yield from process_lines(example, style)
    if cohort.variants:
        yield from ("", palette.heading("Variants"))
        for thread, call, processes in cohort.variants[:_MOST_VARIANTS]:
            where = f'"{thread}" is in {findings.function(call)}'
            yield printable(f"  {findings.who(processes)}: {where}")
        yield from _more(len(cohort.variants) - _MOST_VARIANTS, "variant", style)
    yield from _listed("Helpers", cohort.helpers, style)
    if in_full and cohort is not majority and cohort.helpers:
        helper = next((c for c in cohort.helpers if c.processes[0].python), None)
        if helper:
            first = helper.processes[0]
            yield from ("", *process_lines(first._replace(tasks=None), style, first.threads[:1]))


def _listed(title: str, cohorts: Sequence[Cohort], style: Style) -> Iterator[str]:
    if cohorts:
        yield from ("", style.palette.heading(title))
    for cohort in cohorts[:_MOST_LISTED]:
        yield printable(f"  {findings.who(cohort.processes)} {findings.position(cohort)}")
    yield from _more(len(cohorts) - _MOST_LISTED, "group", style)


def _more(number: int, noun: str, style: Style) -> Iterator[str]:
    if number > 0:
        yield style.palette.faint(f"  … and {findings.count(number, f'more {noun}')}")
