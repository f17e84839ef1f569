import re
import subprocess
import sys

import pytest

import stackpeek
import stackpeek.bcc
from tests.rigs.manual import CHECKOUT, PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / (target or page.name)).read_text("latin-1")  # it may be a picture
        headings = re.findall(r"^#+ (.*)", text, re.M)
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings),
        ]


@pytest.mark.parametrize("page", ["README.md", "docs/library.md"])
def test_python_examples_run(page):
    (example,) = re.findall(r"```python\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)
    assert subprocess.check_output([sys.executable, "-c", example])


def test_every_public_name_and_attribute_is_documented():
    words = set(re.findall(r"\w+", "".join(page.read_text() for page in PAGES)))
    assert words >= {*stackpeek.__all__, *stackpeek.bcc.__all__}
    for name in stackpeek.__all__:
        assert words >= {key for key in vars(getattr(stackpeek, name)) if not key.startswith("_")}


def test_the_readme_lists_every_page():
    manual = PAGES[0].read_text().partition("## Manual")[2]
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", manual, re.MULTILINE)
    assert sorted(listed) == [page.name for page in PAGES[1:]]
