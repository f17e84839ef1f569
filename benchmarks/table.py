"""The benchmarks' rows as Markdown, printed or written into a page."""

from typing import NamedTuple

from benchmarks.timing import Cost


def _number(value):
    """To two digits, which is all that a shared machine repeats."""
    return f"{float(f'{value:.2g}'):,g}"


def _cost(cost):
    unit, scale = next(
        (pair for pair in (("s", 1), ("ms", 1e3)) if cost.seconds * pair[1] >= 0.1), ("µs", 1e6)
    )
    memory = f", {_number(cost.peak / 1e6)} MB" if cost.peak else ""
    return f"{_number(cost.seconds * scale)} {unit}{memory}"


def _ratio(larger, smaller):
    memory = (
        f", memory {_number(larger.peak / smaller.peak)}" if larger.peak and smaller.peak else ""
    )
    return _number(larger.seconds / smaller.seconds) + memory


class Race(NamedTuple):
    work: str
    peer: str
    ours: Cost
    theirs: Cost

    HEADING = ("work", "peer", "stackpeek", "the peer", "peer ÷ stackpeek")

    def cells(self):
        costs = (_cost(self.ours), _cost(self.theirs), _ratio(self.theirs, self.ours))
        return (self.work, self.peer, *costs)


class Growth(NamedTuple):
    work: str
    command: str
    whole: Cost
    tenth: Cost

    HEADING = ("work", "command", "all of it", "a tenth of it", "growth")

    def cells(self):
        costs = (_cost(self.whole), _cost(self.tenth), _ratio(self.whole, self.tenth))
        return (self.work, self.command, *costs)


def _line(cells):
    return f"| {' | '.join(cells)} |"


def printed(rows):
    """Passes the rows on, and prints each as it comes."""
    heading = None
    for row in rows:
        if heading != row.HEADING:
            heading = row.HEADING
            print(f"\n{_line(heading)}\n{'|---' * len(heading)}|")
        print(_line(row.cells()), flush=True)
        yield row


def write(page, row):
    """Replace the line with the row's first two cells, or add one to the end of its table."""
    lines = page.read_text().split("\n")
    at = lines.index(_line(row.HEADING))
    while lines[at].startswith("|") and not lines[at].startswith(_line(row.cells()[:2])):
        at += 1
    lines[at : at + lines[at].startswith("|")] = [_line(row.cells())]
    page.write_text("\n".join(lines))
