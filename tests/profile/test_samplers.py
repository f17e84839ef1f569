"""The BPF and ptrace samplers, on workloads whose distribution of time is known."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import stackpeek
from tests.rigs import needs, pythons, roots
from tests.rigs.recording import (
    is_near_share,
    parse,
    record,
    record_with_duration,
    samples_in,
    with_each_sampler,
)
from tests.rigs.targets import OWN_PIDS, PROGRAMS, in_namespaces, wait_until
from tests.rigs.tool import AS_USER, Tool, as_user, tool, without_capabilities
from tests.rigs.toolchain import build, build_text

HEAVY = "<module>", "three_parts", "ffi_call", "run_heavy", "real_heavy"
LIGHT = "<module>", "one_part", "list_sort", "<lambda>", "ffi_call", "run_light", "real_light"


def assert_split(stacks, sampler, on_cpu, light=LIGHT, share_of_work=0.98):
    """Check a profile of split.py, which spends three quarters of its time in the heavy stack.

    `on_cpu` is the number of samples that the target's CPU time alone would give.
    """
    total, heavy, light = stacks.total(), samples_in(stacks, *HEAVY), samples_in(stacks, *light)
    assert total > 0.6 * on_cpu
    assert heavy + light >= share_of_work * total
    assert heavy + light >= 0.98 * sum(samples_in(stacks, name) for name in (HEAVY[-1], LIGHT[-1]))
    # On a busy machine, ptrace samples the same instruction repeatedly while a thread awaits a CPU.
    repeats = 4 * max(1, total / on_cpu) if sampler == "ptrace" else 1
    assert is_near_share(heavy / repeats, (heavy + light) / repeats, 0.75)


@with_each_sampler
def test_container_library_is_used_although_the_host_has_one_at_its_path(
    start, directory, root, library, sampler
):
    needs.root()
    path = build(directory / "libwork.so", "work.c", "-O1", "-shared", "-fPIC", "-DPREFIX=fake")
    (root / directory.relative_to("/")).mkdir(parents=True)
    shutil.copy(library, root / path.relative_to("/"))
    shutil.copy(PROGRAMS / "split.py", root / "app")
    script = f"{roots.enter(root)} exec {roots.PYTHON} /app/split.py {path}"
    target = start(*in_namespaces(script, "--pid", "--kill-child"))
    assert_split(record(sampler, target.pid, "-r", "997", cpu_seconds=2), sampler, 2 * 997)


@with_each_sampler
@pytest.mark.parametrize("name", pythons.ALL)
def test_profile_is_right_for_every_python_version(start, library, name, sampler):
    target = start(pythons.find(name), PROGRAMS / "split.py", library)
    stacks = record(sampler, target.pid, "-r", "997", cpu_seconds=0.4)
    assert_split(
        stacks, sampler, 0.4 * 997, [name.replace("list_sort", "list") for name in LIGHT], 0.9
    )


def test_unprivileged_user_falls_back_to_ptrace_and_is_told_why(start, library):
    user = as_user()
    script = shutil.copy(PROGRAMS / "split.py", library.parent)
    target = start(*AS_USER, pythons.find("debian"), script, library)
    result = user.run("record", target.pid, "-d", "0.1", "-o", "/dev/null")
    assert "sampled with ptrace" in result.stderr.splitlines()[0]
    assert "since BPF needs CAP_" in result.stderr.splitlines()[0]
    stacks = record("auto", target.pid, "-r", "997", runner=user, cpu_seconds=2)
    assert_split(stacks, "ptrace", 2 * 997)
    assert "with sudo" in user.error("record", target.pid, "--sampler", "bpf", "-o", "/dev/null")


def test_message_names_the_capability_that_debians_perf_event_paranoid_needs(start, directory):
    (directory / "level").write_text("3\n")
    script = f'mount --bind {directory}/level /proc/sys/kernel/perf_event_paranoid; exec "$@"'
    limited = without_capabilities("sys_admin", "bpf", "perfmon").launcher
    inside = Tool(*in_namespaces(script), "sh", *limited)
    target = start(*limited, "sh", "-c", "echo ready; read line")
    message = inside.error("record", target.pid, "--sampler", "bpf", "-o", "/dev/null")
    assert "needs CAP_SYS_ADMIN while kernel.perf_event_paranoid is 3" in message


def test_bpf_stops_nothing_and_has_kernel_frames(start):
    script = "import os; print('ready', flush=True)\nwhile True: os.urandom(1 << 16)"
    target = start(sys.executable, "-c", script)
    before = target.status("voluntary_ctxt_switches")
    stacks = record("bpf", target.pid, cpu_seconds=0.4)
    assert target.status("voluntary_ctxt_switches") == before
    assert (
        samples_in(stacks, "<module>", "getrandom", "get_random_bytes_user_[k]")
        > stacks.total() / 2
    )


@with_each_sampler
def test_code_objects_that_share_one_address_keep_their_names(sampler):
    script = """if True:
        import gc, time
        for n in range(100):
            text = f"def job_{n}(end):\\n    while time.thread_time() < end: sum(range(500))"
            exec(compile(text, "made", "exec"), scope := {"time": time})
            scope[f"job_{n}"](time.thread_time() + 0.02)
            scope.clear()
    """
    stacks = record(sampler, "-r", "997", "--no-native", "--", sys.executable, "-c", script)
    counts = sorted(stacks["<module>", f"job_{n}"] for n in range(100))
    assert counts[2] >= 10
    # On a busy machine, ptrace also counts the time in which a job waits for a CPU.
    assert counts[-10] < (2 if sampler == "bpf" else 8) * counts[10]


@with_each_sampler
def test_program_keeps_its_names_before_and_after_an_exec(programs, sampler):
    first, later = programs
    stacks = record(sampler, "-r", "997", "--", first, "300", later, "100")
    for name, other in (("first", "later"), ("later", "first")):
        assert samples_in(stacks, f"process {name}", "main") > 50
        assert samples_in(stacks, f"process {name}", f"{name}_heavy")
        assert not samples_in(stacks, f"process {name}", f"{other}_heavy")


def test_short_lived_processes_in_removed_containers_are_symbolized(root, programs):
    shutil.copy(programs[0], root / "app")
    inside = f"{roots.enter(root)} for i in 1 2 3 4 5 6 7 8 9 0; do /app/first 4; done"
    command = f"for i in 1 2 3 4 5; do unshare --mount --pid --fork sh -ec '{inside}'; done"
    stacks = record("bpf", "-r", "997", "--", "sh", "-c", command)
    assert samples_in(stacks, "process first", "main", "first_heavy") > 40


def test_reused_pid_gets_the_symbols_of_each_program(programs):
    needs.root()
    step = "echo 499 > /proc/sys/kernel/ns_last_pid; {} 100 & wait"
    command = "; ".join(step.format(program) for program in programs)
    inside = Tool("unshare", *OWN_PIDS)
    stacks = record("bpf", "-r", "997", "--threads", "--", "sh", "-c", command, runner=inside)
    for name, other in (("first", "later"), ("later", "first")):
        assert samples_in(stacks, f"process 500 {name}", f"{name}_heavy") > 50
        assert not samples_in(stacks, f"process 500 {name}", f"{other}_heavy")


@with_each_sampler
def test_threads_and_forks_that_start_later_are_sampled(sampler):
    script = """if True:
        import os, threading, time
        def burn():
            end = time.thread_time() + 0.6
            while time.thread_time() < end: sum(range(1000))
        def in_thread(): burn()
        def in_child(): burn(); os._exit(0)
        time.sleep(0.2)
        thread = threading.Thread(target=in_thread, name="helper"); thread.start(); thread.join()
        os.waitpid(os.fork() or in_child(), 0)
    """
    stacks = record(sampler, "-r", "499", "--threads", "--", sys.executable, "-c", script)
    assert samples_in(stacks, "_bootstrap", "in_thread", "burn") > 75
    assert samples_in(stacks, "<module>", "in_child", "burn") > 75
    assert any("in_thread" in stack and stack[1].endswith(" helper") for stack in stacks)


THREE_THREADS = """if True:
    import ctypes, sys, threading, time
    def without_gil(): ctypes.CDLL(sys.argv[1]).run_heavy(ctypes.c_long(1 << 60))
    def asleep(): time.sleep(3600)
    def with_gil():
        while True: sum(range(1000))
    for job in (without_gil, asleep): threading.Thread(target=job).start()
    print("ready", flush=True)
    with_gil()
"""


@with_each_sampler
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((), ["with_gil", "without_gil"]),
        (("--gil",), ["with_gil"]),
        (("--idle",), ["with_gil", "without_gil", "asleep"]),
    ],
)
def test_flags_choose_the_threads(start, library, sampler, flags, expected):
    target = start(sys.executable, "-c", THREE_THREADS, library)
    stacks, seconds = record_with_duration(sampler, target.pid, "-r", "499", *flags, cpu_seconds=1)
    found = {name: samples_in(stacks, name) for name in ("with_gil", "without_gil", "asleep")}
    assert [name for name, count in found.items() if count > 10] == expected
    if "asleep" in expected:
        asleep = samples_in(stacks, "asleep", "time_sleep", "clock_nanosleep")
        assert asleep / 499 == pytest.approx(seconds, abs=0.12)  # the message rounds to 0.1 s


@with_each_sampler
def test_wall_clock_time_of_a_thread_that_mostly_sleeps(directory, sampler):
    """On a busy machine both sleeps grow, so the target measures its own share."""
    script = """if True:
        import random, time
        def long_sleep(unit): time.sleep(3 * unit)
        def short_sleep(unit): time.sleep(unit)
        long, start = 0, time.monotonic()
        while (before := time.monotonic()) < start + 1:
            long_sleep(unit := random.uniform(0.002, 0.004))
            long += time.monotonic() - before
            short_sleep(unit)
        open("share", "w").write(str(long / (before - start)))
    """
    stacks = record(sampler, "-r", "499", "-i", "--", sys.executable, "-c", script, cwd=directory)
    long, short = samples_in(stacks, "long_sleep"), samples_in(stacks, "short_sleep")
    assert long + short > 300
    assert is_near_share(long, long + short, float((directory / "share").read_text()))


@with_each_sampler
def test_assembly_without_unwind_information_keeps_its_leaf_and_python_stack(
    start, directory, sampler
):
    text = '__asm__(".globl kernel; .type kernel,@function; kernel: xor %ebp,%ebp; 1: jmp 1b; .size kernel,.-kernel");'  # noqa: E501
    path = build_text(directory / "blas.so", text, "-shared")
    script = f"import ctypes\ndef solve(): ctypes.CDLL({str(path)!r}).kernel()\nprint('ready', flush=True); solve()"  # noqa: E501
    target = start(sys.executable, "-c", script)
    flags = ("-d", "0.5", "-f", "folded", "-o", "-", "--sampler", sampler)
    result = tool.run("record", target.pid, *flags)
    # The kernel has destroyed the frame pointer, which its caller in libffi needs.
    stack = parse(result.stdout).most_common(1)[0][0]
    assert (*stack[:3], stack[-1]) == ("<module>", "solve", "<missing frames>", "kernel")
    assert "samples are cut short: outer frames are missing" in result.stderr


@with_each_sampler
def test_eight_hundred_threads_within_the_usual_limits(start, library, sampler):
    needs.root()
    script = "import threading, time\nthreading.stack_size(1 << 18)\n"
    script += "for _ in range(800): threading.Thread(target=time.sleep, args=[3600]).start()\n"
    target = start(sys.executable, "-c", script + (PROGRAMS / "split.py").read_text(), library)
    bounds = "--bounding-set=-ipc_lock,-sys_resource"
    limited = Tool("prlimit", "--nofile=256", "--memlock=65536", "setpriv", bounds)
    with stackpeek.Symbolizer() as other_tool:
        other_tool.watch(
            start("sh", "-c", "echo ready; read line").pid
        )  # uses up the locked memory
        stacks = record(sampler, target.pid, "-r", "199", runner=limited, cpu_seconds=0.7)
    assert samples_in(stacks, "three_parts", "real_heavy") > stacks.total() / 2 > 25


@pytest.mark.parametrize("mode", ["signals", "epoll"])
def test_ptrace_goes_unnoticed(start, directory, mode):
    target = start(build(directory / "a", "ptrace_sensitive.c", "-O1", "-pthread"), mode)
    assert record("ptrace", target.pid, "-d", "4", "-r", "997").total() > 50
    assert target.ask().split()[0] == "0"


@with_each_sampler
def test_existing_children_are_sampled_only_on_request(start, programs, sampler):
    target = start("sh", "-c", f"{programs[0]} & echo ready $!; wait")
    try:
        assert not samples_in(record(sampler, target.pid, "-d", "0.3"), "first_heavy")
        assert samples_in(record(sampler, target.pid, "-d", "0.3", "--children"), "first_heavy")
    finally:
        os.kill(int(target.ready_text), 9)


@with_each_sampler
def test_cgroup_with_a_process_that_joins_it(cgroup, start, programs, sampler):
    join = f"echo ready; sleep 1; echo $$ > {cgroup}/cgroup.procs; exec {programs[0]}"
    start("sh", "-c", f"echo ready; exec {programs[1]}")
    start("sh", "-c", join)
    stacks = record(sampler, "--cgroup", cgroup, "-d", "2")
    wait_until(lambda: Path(cgroup, "cgroup.procs").read_text())
    assert samples_in(stacks, "main", "first_heavy") > 0.9 * stacks.total() > 10


@with_each_sampler
def test_all_samples_only_the_own_pid_namespace(start, programs, sampler):
    needs.root()
    start("sh", "-c", f"echo ready; exec {programs[1]}")
    inside = Tool("unshare", *OWN_PIDS, "sh", "-c", f'{programs[0]} & "$@"', "sh")
    flags = ("-d", "1", "-f", "folded", "-o", "-", "--sampler", sampler)
    result = inside.run("record", "--all", *flags)
    stacks = parse(result.stdout)
    assert samples_in(stacks, "main", "first_heavy") > 0.9 * stacks.total() > 10
    assert ("belonged to processes outside this PID namespace" in result.stderr) == (
        sampler == "bpf"
    )


@with_each_sampler
def test_profile_of_one_process_does_not_mention_other_pid_namespaces(start, programs, sampler):
    needs.root()
    start("sh", "-c", f"echo ready; exec {programs[1]}")
    inside = Tool("unshare", *OWN_PIDS, "sh", "-c", f'{programs[0]} & "$@" $!', "sh")
    result = inside.run("record", "-d", "1", "-f", "folded", "-o", "-", "--sampler", sampler)
    assert "outside this PID namespace" not in result.stderr


@with_each_sampler
def test_short_threads_have_their_python_frames(sampler):
    script = """if True:
        import threading, time
        def handler():
            end = time.thread_time() + 0.03
            while time.thread_time() < end: sum(range(20000))
        for _ in range(30): thread = threading.Thread(target=handler); thread.start(); thread.join()
    """
    stacks = record(sampler, "-r", "199", "--", sys.executable, "-c", script)
    assert samples_in(stacks, "handler") > 0.7 * samples_in(stacks, "builtin_sum") > 50


@pytest.mark.parametrize(("flags", "max_short_reads"), [((), 1), (("--no-block",), 0)])
def test_long_reads_are_not_interrupted(start, flags, max_short_reads):
    script = """if True:
        import os, select
        zeros, short = os.open("/dev/zero", os.O_RDONLY), 0
        print("ready", flush=True)
        while not select.select([0], [], [], 0)[0]: short += len(os.read(zeros, 1 << 24)) < 1 << 24
        print(short, flush=True)
    """
    target = start(sys.executable, "-c", script)
    assert samples_in(record("ptrace", target.pid, "-d", "1", *flags), "<module>") > 20
    assert int(target.ask()) <= max_short_reads


def test_long_reads_that_begin_in_a_busy_thread_are_not_interrupted():
    script = """if True:
        import os, time
        zeros, short = os.open("/dev/zero", os.O_RDONLY), 0
        while time.thread_time() < 0.6: pass
        for _ in range(200): short += len(os.read(zeros, 1 << 24)) < 1 << 24
        raise SystemExit(short > 2)
    """
    assert record("ptrace", "-r", "997", "--", sys.executable, "-c", script).total() > 100


SENDER = """if True:
    import os, select, socket, sys
    ours, theirs = socket.socketpair()
    ours.setblocking(sys.argv[1] == "blocking")
    if not os.fork():
        ours.close()
        while theirs.recv(1 << 20): pass
        os._exit(0)
    parts, short = [bytes(int(sys.argv[2]))] * 2, 0
    print("ready", flush=True)
    while not select.select([0], [], [], 0)[0]:
        sum(range(3000))
        select.select([], [ours], [])
        short += os.writev(ours.fileno(), parts) < 2 * len(parts[0])
    print(short, flush=True)
"""


@pytest.mark.parametrize(("mode", "size"), [("non-blocking", 1 << 18), ("blocking", 500)])
def test_writes_that_a_stop_cannot_harm_cost_no_samples(start, mode, size):
    target = start(sys.executable, "-c", SENDER, mode, str(size))
    stacks = record("ptrace", target.pid, "-r", "997", cpu_seconds=0.4)
    assert samples_in(stacks, "writev") > 0
    assert stacks["<module>",] < 0.2 * stacks.total()


def test_long_blocking_writes_are_protected_and_the_note_says_so(start):
    target = start(sys.executable, "-c", SENDER, "blocking", str(1 << 22))
    result = tool.run("record", target.pid, "--sampler", "ptrace", "-d", "1", "-o", "/dev/null")
    assert "samples have no native frames, because a ptrace stop could" in result.stderr
    assert int(target.ask()) <= 1


def test_blocked_calls_that_need_a_stop_keep_their_own_callers(start, directory):
    source = """
        #include <poll.h>
        #include <stdio.h>
        void rest(void) { poll(0, 0, 50); }
        void first(void) { rest(); }
        void second(void) { rest(); }
        int main(void) { puts("ready"), fflush(stdout); for (;;) first(), second(); }"""
    target = start(build_text(directory / "turns", source, "-O0", "-fno-omit-frame-pointer"))
    stacks = record("ptrace", target.pid, "--idle", "-d", 2)
    counts = [samples_in(stacks, "main", name, "rest") for name in ("first", "second")]
    assert min(counts) > max(counts) / 2


@with_each_sampler
@pytest.mark.parametrize("array", ["char buffer[64]", "char buffer[size]"])
def test_blocked_calls_that_must_not_be_stopped_keep_their_own_callers(
    start, directory, sampler, array
):
    source = """
        #include <poll.h>
        #include <stdio.h>
        void rest(int size) { volatile ARRAY; buffer[0] = poll(0, 0, 50); }
        void first(void) { rest(64); }
        void second(void) { rest(64); }
        int main(void) { puts("ready"), fflush(stdout); for (;;) first(), second(); }"""
    flags = "-O0", "-fno-omit-frame-pointer"
    target = start(build_text(directory / "turns", source.replace("ARRAY", array), *flags))
    stacks = record(sampler, target.pid, "--idle", "--no-block", "-d", 2)
    counts = [samples_in(stacks, "main", name, "rest") for name in ("first", "second")]
    assert sum(counts) > 0.9 * stacks.total()
    assert min(counts) > max(counts) / 2
