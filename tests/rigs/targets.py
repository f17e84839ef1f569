"""Processes to look at."""

import os
import signal
import socket
import struct
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

PROGRAMS = Path(__file__).parents[1] / "programs"
_PATIENCE = 90


class Target:
    """A command whose first line of output starts with "ready".

    Its output goes to a socket that tells who wrote. So `pid` is the host's PID of the program
    itself, however many namespaces and launchers lie between.
    """

    def __init__(self, command, **options):
        self._socket, theirs = socket.socketpair()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._socket.settimeout(_PATIENCE)
        self._pending = b""
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._handle = None
        with theirs:
            self.launcher = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=theirs, stderr=self._errors, **options
            )
        try:
            word, _, self.greeting = self.read_line().partition(" ")
            assert word == "ready", f"{word} {self.greeting}"
        except BaseException:
            self.close()
            raise
        self.pid = self.writer
        self._handle = os.pidfd_open(self.pid)

    @property
    def addresses(self):
        return [int(word, 16) for word in self.greeting.split()]

    def read_line(self):
        while b"\n" not in self._pending:
            data, extras, _, _ = self._socket.recvmsg(1 << 16, 64)
            if not data:
                self._errors.seek(0)
                raise AssertionError(f"the target ended: {self._errors.read().decode('latin-1')}")
            self.writer = struct.unpack("3i", extras[0][2])[0]
            self._pending += data
        line, _, self._pending = self._pending.partition(b"\n")
        return line.decode()

    def ask(self, line=""):
        self.launcher.stdin.write(line.encode() + b"\n")
        self.launcher.stdin.flush()
        return self.read_line()

    def run_inside(self, script):
        """Run shell commands in the target's mount namespace and working directory."""
        command = ["nsenter", "-t", str(self.pid), "--mount", "--wd", "sh", "-ec", script]
        subprocess.run(command, check=True)

    def status(self, key, tid=None):
        text = Path(f"/proc/{self.pid}/task/{tid or self.pid}/status").read_text("latin-1")
        return f"\n{text}".partition(f"\n{key}:\t")[2].partition("\n")[0]

    def thread_ids(self):
        return sorted(map(int, os.listdir(f"/proc/{self.pid}/task")))

    def settle(self, states="SZ", restless=None):
        """Wait until all threads have come to rest, which none can report by itself."""
        keys = ("State", "voluntary_ctxt_switches")
        seen = [None]

        def at_rest():
            tids = [tid for tid in self.thread_ids() if self.status("Name", tid) != restless]
            seen.append([[self.status(key, tid) for key in keys] for tid in tids])
            return seen[-1] == seen[-2] and all(state[0] in states for state, _ in seen[-1])

        wait_until(at_rest)
        return self

    def send_signal(self, number):
        signal.pidfd_send_signal(self._handle, number)

    def close(self):
        if self._handle is not None:
            with suppress(ProcessLookupError):
                self.send_signal(signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # a runtime cleans up after its container
                self.launcher.wait(5)
            os.close(self._handle)
            self._handle = None
        self.launcher.kill()
        self.launcher.wait()
        for stream in (self.launcher.stdin, self._socket, self._errors):
            stream.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def wait_until(condition, patience=_PATIENCE):
    """For the kernel's states, of which no pipe tells."""
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def in_namespaces(script, *flags):
    """The command that runs a shell script with mounts of its own."""
    return ["unshare", "--mount", *flags, "sh", "-ec", script]


OWN_PIDS = ("--pid", "--kill-child", "--mount-proc")


def load(servant, path, name="real_entry"):
    """Have servant.py load a library, and give the address that dlsym finds there."""
    return int(servant.ask(f"address(library := ctypes.CDLL({str(path)!r}), {name!r})"))
