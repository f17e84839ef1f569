"""Installed as a user would, outside the checkout, stackpeek does the demo's dump."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rigs import needs, toolchain
from tests.rigs.tool import as_user

CHECKOUT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def repository(module_folder):
    """The working tree, committed or not, without what git ignores."""
    if not (CHECKOUT / ".git").exists():
        pytest.skip("needs a git checkout")
    copy = module_folder / "repository"
    listing = toolchain.run("git", "ls-files", "-zco", "--exclude-standard", cwd=CHECKOUT)
    for name in filter(lambda name: (CHECKOUT / name).is_file(), listing.split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, copy / name)
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in (("init", "-q"), ("add", "."), (*author, "commit", "-qm", "Copy")):
        toolchain.run("git", *command, cwd=copy)
    return copy


def assert_demo_works(launcher, python, demo):
    text = subprocess.check_output([*launcher, python, demo / "run.py"], cwd="/", text=True)
    assert "in train_step\n" in text
    assert "| wait_for_peers " in text
    assert "WRONG" not in text


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_clean_installation(repository, folder, origin):
    needs.root()
    requirement = f"git+file://{repository}"
    if origin == "wheel":  # by way of an sdist
        subprocess.run([sys.executable, "-m", "build", "-o", folder, repository], check=True)
        (requirement,) = folder.glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    subprocess.run([folder / "venv/bin/pip", "install", "-q", requirement], check=True)
    assert list(folder.glob("venv/lib/*/site-packages/stackpeek/py.typed"))
    demo = shutil.copytree(repository / "examples/demo", folder / "demo")
    for launcher in ((), as_user().launcher):
        assert_demo_works(launcher, folder / "venv/bin/python", demo)
