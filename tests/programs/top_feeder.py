"""Shows `top`'s screen for the folded text in a file, until that file is removed."""

import sys
import time
from pathlib import Path

from stackpeek.cli.top_screen import show
from stackpeek.formats.profiles import folded


def take():
    time.sleep(0.02)
    try:
        text = Path(sys.argv[1]).read_text()
    except FileNotFoundError:
        raise StopIteration from None
    if text == "fail":
        sys.exit("the sampler failed")
    return folded.parse(text)._replace(title="fed", rate=100, notes=("a note",)) if text else None


show(take, color=True)
