"""Interpreters to test against. Each is installed once, into the user's cache."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.rigs import needs

_PYENV = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")) / "versions"
_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "stackpeek-tests"

ALL = ["debian", "pyenv-3.11", "pyenv-3.12", "pyenv-3.13", "conda-3.13"]


def find(name):
    """Debian's is static and stripped, pyenv's are shared, and conda's have no build ID."""
    origin, _, version = name.partition("-")
    if origin == "debian":
        return needs.file("/usr/bin/python3", "python3")
    if origin == "pyenv":
        found = sorted(_PYENV.glob(f"{version}.*/bin/python"))
        return found[-1] if found else pytest.skip(f"needs `pyenv install {version}`")
    return from_conda(name, f"python={version}") / "bin/python"


def from_conda(name, *packages):
    prefix = _CACHE / name
    if not (prefix / "complete").exists():
        command = [needs.program("micromamba"), "create", "-qy", "-p", prefix, "-c", "conda-forge"]
        subprocess.run([*command, *packages], check=True, stdout=subprocess.DEVNULL)
        (prefix / "complete").touch()
    return prefix
