import os
import re
from pathlib import Path

import pytest

from stackpeek.cli.output_file import OutputFile
from stackpeek.errors import BadFileError
from tests.rigs import needs
from tests.rigs.tool import Tool, as_user

FOLDED = "main;work 3\n"


@pytest.mark.parametrize("name", ["", "missing/x", "new/", "x" * 300, "loop"])
def test_refuses_at_once_what_cannot_be_a_file(folder, name):
    (folder / "loop").symlink_to("loop")
    with pytest.raises(BadFileError, match=r"cannot write .* -o"):
        OutputFile(f"{folder}/{name}")


@pytest.mark.parametrize(("mode", "file_mode"), [(0o755, None), (0o777, 0o644), (0o1777, 0o666)])
def test_refuses_what_the_user_may_not_replace_before_reading(folder, mode, file_mode):
    folder.chmod(mode)
    if file_mode:
        (folder / "x.svg").touch()
        (folder / "x.svg").chmod(file_mode)
    assert "cannot write" in as_user().error("report", "missing", "-o", folder / "x.svg")


def test_leaves_nothing_until_it_writes(folder):
    output = OutputFile(str(folder / "x"))
    assert not os.listdir(folder)
    output.write(b"new")
    assert os.listdir(folder) == ["x"]


def test_keeps_a_link_and_the_mode(folder):
    (folder / "real").write_text("old")
    (folder / "real").chmod(0o640)
    (folder / "link").symlink_to("real")
    OutputFile(str(folder / "link")).write(b"new")
    assert (folder / "real").read_text() == "new"
    assert (folder / "real").stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir(folder)) == ["link", "real"]


def test_writes_into_a_fifo(folder):
    os.mkfifo(folder / "fifo")
    with open(os.open(folder / "fifo", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        OutputFile(str(folder / "fifo")).write(b"new")
        assert reader.read() == b"new"
    assert (folder / "fifo").is_fifo()


@pytest.mark.parametrize("path", ["-", "/dev/stdout"])
def test_adds_to_a_redirected_standard_output(folder, path):
    (folder / "log").write_text("before\n")
    shell = Tool("sh", "-c", '"$@" >> log', "sh")
    shell.run("report", "-f", "raw", "-o", path, input=FOLDED, cwd=folder)
    assert (folder / "log").read_text() == "before\n" + FOLDED


def test_a_full_disk_keeps_the_old_file_and_saves_the_new_elsewhere(folder):
    needs.root()
    (folder / "small").mkdir()
    script = (
        "mount -t tmpfs -o size=4k small small; echo old > small/x.html;"
        'TMPDIR=$PWD "$@"; ls -A small; cat small/x.html'
    )
    shell = Tool("unshare", "--mount", "sh", "-c", script, "sh")
    result = shell.run("report", "-o", "small/x.html", input=FOLDED, cwd=folder)
    assert result.stdout == "x.html\nold\n"
    saved = re.search(r"No space left on device. It is saved as (\S+)", result.stderr)[1]
    assert Path(saved).read_text().endswith("</html>\n")
