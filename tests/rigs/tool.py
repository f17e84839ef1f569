"""Running the stackpeek command, with one set of rights or another."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import stackpeek
from tests.rigs import needs

USER = 61234  # a uid without an account
AS_USER = ("setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups")
# Under the sanitizers, the command has them too.
_COMMAND = shlex.split(os.environ.get("STACKPEEK_TEST_COMMAND", "")) or [
    Path(sys.executable).with_name("stackpeek")
]


class Tool:
    def __init__(self, *launcher):
        self.launcher = launcher

    def command(self, *arguments):
        return [*self.launcher, *_COMMAND, *map(str, arguments)]

    def run(self, *arguments, status=0, **options):
        options = {"capture_output": True, "text": True, "timeout": 120} | options
        result = subprocess.run(self.command(*arguments), **options)
        assert "Traceback" not in str(result.stderr), result.stderr
        assert result.returncode == status, result.stderr
        return result

    def error(self, *arguments, status=1, **options):
        """The one message with which a command fails."""
        (message,) = self.run(*arguments, status=status, **options).stderr.splitlines()
        assert message.startswith("stackpeek: error: ")
        return message

    def lines(self, *arguments, command=(), **options):
        output = self.run(*arguments, "--json", *["--"] * bool(command), *command, **options).stdout
        return [json.loads(line) for line in output.splitlines()]

    def dump(self, pid, *flags):
        (document,) = self.lines("dump", pid, *flags)
        return document["processes"][0]

    def core(self, path, *flags):
        (document,) = self.lines("core", path, *flags)
        return document["processes"][0]

    def symbolize(self, pid, addresses, *flags):
        return self.lines("symbolize", "process", "-p", pid, *map(hex, addresses), *flags)


tool = Tool()


def without_capabilities(*names):
    needs.root()
    return Tool("setpriv", "--bounding-set=" + ",".join(f"-{name}" for name in names))


def as_ordinary_root():
    """Root as in a container that was given SYS_PTRACE: /proc/PID/map_files is closed to it."""
    return without_capabilities("sys_admin", "checkpoint_restore")


def as_user():
    needs.root()
    return Tool("unshare", "--mount", "sh", "-ec", f'{way_in()}exec "$@"', "sh", *AS_USER)


def way_in():
    """Python and the checkout may lie in root's home. These mounts open a way to just them."""
    wanted = {Path(p).resolve() for p in (sys.base_prefix, sys.prefix, *stackpeek.__path__)}
    opening, closed = [], set()
    for number, path in enumerate(sorted(wanted), 3):
        if barrier := next((p for p in path.parents[::-1] if not p.stat().st_mode & 1), None):
            closed.add(f"mount -t tmpfs -o mode=755 open {shlex.quote(str(barrier))}")
            opening.append((number, shlex.quote(str(path))))
    steps = [
        *(f"exec {number}<{path}" for number, path in opening),
        *closed,
        *(f"mkdir -p {path}; mount -c --rbind /proc/self/fd/{n} {path}" for n, path in opening),
    ]
    return "".join(f"{step}; " for step in steps)


def names(thread, kind=None):
    return [frame["name"] for frame in thread["frames"] if kind in (None, frame["kind"])]


def python_frames(thread):
    return [[f["name"], f["file"], f["line"]] for f in thread["frames"] if f["kind"] == "python"]


def in_order(found, *wanted):
    """Whether each wanted name starts one of those found, in this order."""
    rest = iter(name or "" for name in found)
    return all(any(name.startswith(start) for name in rest) for start in wanted)


def symbolize(path, addresses, **options):
    with stackpeek.Symbolizer(**options) as symbolizer:
        return symbolizer.elf(path).symbolize(addresses)
