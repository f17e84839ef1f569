"""Opening untrusted paths without escaping a root directory."""

import os

import pytest

from stackpeek.linux.root import Root


@pytest.fixture
def jail(directory):
    (directory / "secret").write_text("outside")
    (directory / "jail/sub").mkdir(parents=True)
    (directory / "jail/secret").write_text("inside")
    for name, target in {"up": "../../..", "top": "/", "host": directory, "loop": "loop"}.items():
        (directory / "jail/sub" / name).symlink_to(target)
    os.mkfifo(directory / "jail/fifo")
    return Root(str(directory / "jail"))


@pytest.mark.parametrize(
    "path", ["/secret", "../secret", "/sub/../../secret", "sub/up/secret", "sub/top/../secret"]
)
def test_dot_dot_and_symlinks_cannot_escape_the_root(jail, path):
    with jail.open(path) as file:
        assert os.read(file.fd, 99) == b"inside"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("sub/host/secret", "No such file"),
        ("sub/loop", "Too many levels"),
        ("fifo", "Not a regular file"),
        ("sub", "Not a regular file"),
        ("a\0b", "Not a valid path"),
        ("\ud800", "Not a valid path"),
    ],
)
def test_anything_but_a_regular_file_inside_is_refused(jail, path, cause):
    with pytest.raises(OSError, match=cause):
        jail.open(path)


def test_proc_file_is_refused_but_an_empty_regular_file_is_not(directory):
    (directory / "empty").touch()
    Root("/").open(str(directory / "empty")).close()
    with pytest.raises(OSError, match="Not a regular file"):
        Root("/").open("/proc/self/environ")
