"""Finding containers and pods under a real Docker daemon and containerd."""

import json
import os
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager

import pytest

import stackpeek
from tests.rigs import docker as rig
from tests.rigs import manual, roots
from tests.rigs.targets import in_namespaces, wait_until
from tests.rigs.tool import Tool, names

_PARENT = "import os; os.fork() and (print('ready', flush=True), input()); os.read(os.pipe()[0], 1)"
_SPIN = "def {0}():\n print('ready', flush=True)\n while 1: pass\n{0}()"
_READY = ("/bin/sh", "-c", "echo ready; read line")


@pytest.fixture(scope="module")
def docker(module_directory, pristine_root):
    with rig.engine(module_directory, pristine_root) as engine:
        yield engine


@pytest.fixture(scope="module")
def web(docker):
    """Run the container "web" with two Python processes, next to "web-2", which must not match."""
    with (
        docker.running("web-2", *_READY),
        docker.running("web", roots.PYTHON, "-c", _PARENT) as container,
    ):
        yield container


def ps(tool, *arguments):
    return tool.lines("ps", *arguments)[0]["processes"]


def test_the_manuals_commands_work(docker, web, directory):
    names = {"--ns-pid 57": "--ns-pid 1", "0a96": web[0][:6]}
    names["trace --on execve"] = "trace -d 1 --on execve >events"
    for line in manual.commands("docker.md"):
        manual.run(line, docker.tool.launcher, directory, **names)


def test_ps_agrees_with_docker(docker, web):
    full_id, pid = web
    first, second = ps(docker.tool, "--container", "web")
    expected = {"runtime": "docker", "id": full_id, "name": "web", "pod": None}
    assert (first["pid"], first["ns_pid"], first["container"]) == (pid, 1, expected)
    assert second["container"] == expected
    heading, *rows = docker.tool.run("ps").stdout.splitlines()
    assert heading.split() == ["PID", "NS_PID", "RUNTIME", "CONTAINER", "PYTHON", "COMMAND"]
    assert [row.split()[3] for row in rows] == ["web-2", "web", "web"]  # and no daemon
    assert rows[1].split()[:5] == [str(pid), "1", "docker", "web", first["python"]]


def test_dump_by_name_or_id_prefix(docker, web):
    full_id, pid = web
    for name in ("web", full_id[:8]):
        first, _ = docker.tool.lines("dump", "--container", name)[0]["processes"]
        assert (first["pid"], first["container"]["name"]) == (pid, "web")
        assert names(first["threads"][0], "python") == ["<module>"]


def test_ns_pid_selects_one_process_in_each_container(docker, web):
    flags = ("--container", "web", "--container", "web-2", "--ns-pid", 1)
    found = [(p["container"]["name"], p["ns_pid"]) for p in ps(docker.tool, *flags)]
    assert found == [("web", 1), ("web-2", 1)]
    assert "web has no PID 99" in docker.tool.error("ps", "--container", "web", "--ns-pid", 99)


def test_error_for_an_unknown_name_lists_the_running_containers(docker, web):
    message = docker.tool.error("record", "--container", "wbe")
    assert "no container wbe runs" in message
    assert f"web ({web[0][:12]}), web-2 (" in message


def test_doctor_shows_processes_with_the_same_code_once(docker, web):
    flags = ("--container", "web", "--container", "web-2")
    (document,) = docker.tool.lines("doctor", *flags)
    shell, python = document["programs"]
    assert (len(shell["pids"]), len(python["pids"])) == (1, 2)
    assert roots.PYTHON in [module["path"] for module in python["modules"]]
    assert f"\nprocesses {web[1]}, " in docker.tool.run("doctor", *flags).stdout


@contextmanager
def sampling(docker, *arguments):
    """Start stackpeek, and yield once its first line on stderr shows that sampling has begun."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(docker.tool.command(*arguments), **pipes) as command:
        try:
            line = command.stderr.readline()
            assert "error" not in line, line
            yield command
        finally:
            command.kill()


@pytest.mark.parametrize("sampler", ["bpf", "ptrace"])
def test_record_samples_a_process_that_joins_later_and_ends_with_the_container(docker, sampler):
    name = f"late-{sampler}"
    join = "import time\ndef joined():\n while time.process_time() < 0.8: pass\njoined()"
    flags = ("--container", name, "--sampler", sampler, "-f", "folded", "-o", "-")
    with (
        docker.running(f"busy-{sampler}", roots.PYTHON, "-c", _SPIN.format("neighbour")),
        docker.running(name, *_READY),
        sampling(docker, "record", *flags) as record,
    ):
        docker("exec", name, roots.PYTHON, "-c", join)
        docker("kill", name)
        profile = record.communicate(timeout=60)[0]
        assert record.returncode == 0
    assert ";joined " in profile
    assert "neighbour" not in profile


def test_trace_and_top_by_name(docker):
    with docker.running("spin", roots.PYTHON, "-c", _SPIN.format("work")) as (_, pid):
        (event,) = docker.tool.lines("trace", "--on", "cpu", "-n", 1, "--container", "spin")
        assert (event["pid"], event["ns_pid"]) == (pid, 1)
        assert "work" in names(event, "python")

        def top_shows_work():
            table = docker.tool.run("top", "--container", "spin", "-d", 0.5, "--json").stdout
            assert '"container spin"' in table
            return '"work"' in table

        wait_until(top_shows_work)  # on a busy machine, one short run may get no sample


def test_record_without_permission_is_explained(docker, web):
    message = docker.user_tool.error("record", "--container", web[0][:12], "-o", "/dev/null")
    assert "belongs to another user" in message


def test_other_user_sees_only_the_id_and_gets_one_warning(docker, web):
    result = docker.user_tool.run("ps", "--container", web[0], "--json")
    first, _ = json.loads(result.stdout)["processes"]
    assert first["container"] == {"runtime": "docker", "id": web[0], "name": None, "pod": None}
    assert (first["python"], first["command"][0]) == (None, roots.PYTHON)
    (warning,) = result.stderr.splitlines()
    assert first["unreadable"] in warning
    assert "2 processes" in warning


def without_access_to_dockers_files(docker):
    """Return a tool that, like the "docker" group, can use the socket but not the shim's root."""
    return Tool(*docker.tool.launcher, "setpriv", "--bounding-set=-sys_ptrace")


def test_docker_client_is_used_when_its_files_are_unreadable(docker, web):
    first, _ = ps(without_access_to_dockers_files(docker), "--container", "web")
    assert (first["pid"], first["container"]["name"]) == (web[1], None)


def test_hung_daemon_affects_only_lookups_that_need_it(docker, web):
    daemon = docker.sandbox.run("cat", "/run/docker.pid")
    docker.sandbox.run("sh", "-c", f"kill -STOP {daemon}")
    try:
        assert ps(docker.tool, "--container", "web")[0]["pid"] == web[1]
        message = without_access_to_dockers_files(docker).error("ps", "--container", "web")
        assert "`docker` did not answer within" in message
    finally:
        # nsenter stopped along with its child, and forwards the signal to it.
        docker.sandbox.daemons["dockerd"].send_signal(signal.SIGCONT)


def test_by_name_through_the_hosts_procfs(docker, web, directory):
    script = f'mount --rbind /proc {directory}; exec unshare --pid --fork --mount-proc "$@"'
    inside = Tool(*docker.tool.launcher, *in_namespaces(script), "sh")
    for target in (("--container", "web"), ("--cgroup", f"/{docker.cgroup}/docker/{web[0]}")):
        first, _ = ps(inside, *target, "--procfs", directory)
        assert (first["pid"], first["container"]["name"]) == (web[1], "web")
    first, _ = inside.lines("dump", "--container", "web", "--procfs", directory)[0]["processes"]
    assert names(first["threads"][0], "python") == ["<module>"]


def test_by_name_from_a_container_with_the_documented_flags(docker, web):
    flags = ["--pid=host", "--cap-add=SYS_PTRACE", "--cap-add=DAC_READ_SEARCH", "--network=none"]
    directories = {"/usr", "/lib", "/lib64", sys.base_prefix, sys.prefix, *stackpeek.__path__}
    flags += [
        f"--volume={directory}:{directory}:ro"
        for directory in directories
        if os.path.exists(directory)
    ]
    inside = Tool(*docker.tool.launcher, "docker", "run", "--rm", *flags, *docker.image)
    first, _ = inside.lines("dump", "--container", "web")[0]["processes"]
    assert (first["pid"], names(first["threads"][0], "python")) == (web[1], ["<module>"])


@pytest.fixture
def ctr(docker, pristine_root):
    """Yield a function that runs a container directly on containerd, in a test cgroup."""
    with ExitStack() as stack:

        def run(name, cgroup, annotations):
            client = ("ctr", "--namespace", "k8s.io")
            flags = [
                f"--annotation=io.kubernetes.cri.{key}={annotations[key]}" for key in annotations
            ]
            flags += ["--cgroup", f"/{docker.cgroup}/{cgroup}", "--read-only", "--rootfs", root]
            stack.enter_context(docker.sandbox.start(*client, "run", *flags, name, *_READY))
            stack.callback(docker.sandbox.run, *client, "task", "kill", "-s", "KILL", name)

        root = docker.sandbox.directory / f"root-{uuid.uuid4()}"
        (root / "bin").mkdir(parents=True)
        shutil.copy(pristine_root / "bin/sh", root / "bin")
        yield run


def test_container_of_containerd_whose_cgroup_has_no_id(docker, ctr):
    ctr("plain", "default/plain", {})
    (process,) = ps(docker.tool, "--container", "plain")
    assert process["container"] == {
        "runtime": "containerd",
        "id": "plain",
        "name": None,
        "pod": None,
    }


def test_containerd_pod_includes_its_containers_but_not_the_sandbox(docker, ctr):
    pod = {"sandbox-id": "5" * 64, "sandbox-name": "trainer", "sandbox-namespace": "ml"}
    ctr("5" * 64, f"kubepods/pod1/{'5' * 64}", pod | {"container-type": "sandbox"})
    for digit, name in (("6", "main"), ("7", "logs")):
        annotations = pod | {"container-type": "container", "container-name": name}
        ctr(digit * 64, f"kubepods/pod1/{digit * 64}", annotations)
    main, logs = (process["container"] for process in ps(docker.tool, "--pod", "trainer"))
    assert main == {"runtime": "containerd", "id": "6" * 64, "name": "main", "pod": "ml/trainer"}
    (only,) = ps(docker.tool, "--pod", "ml/trainer", "--container", "logs")
    assert only["container"] == logs
    assert ps(docker.tool, "--container", "5555")[0]["container"]["name"] == "POD"
    assert "have a PID 1: logs, main" in docker.tool.error("ps", "--pod", "trainer", "--ns-pid", 1)


def test_a_continuous_profile_follows_a_new_container_with_the_same_name(docker, directory):
    def await_samples(function):
        def has_samples():
            stacks = (s for p in directory.glob("2*.pprof") for s in stackpeek.load(p).stacks)
            found = (s for s in stacks if function in (frame.name for frame in s.frames))
            return any(("container", "api") in stack.labels for stack in found)

        wait_until(has_samples)

    # nsenter does not pass signals on, so the shell ends the recording when its input closes.
    script = '"$@" >&2 & read line; kill $!; wait $!'
    runner = Tool(*docker.tool.launcher, "sh", "-c", script, "sh")
    command = runner.command("record", "--container", "api", "--rotate", "0.5", "-o", directory)
    with ExitStack() as recording:
        with docker.running("api", roots.PYTHON, "-c", _SPIN.format("first")):
            run = recording.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
            await_samples("first")
        with docker.running("api", roots.PYTHON, "-c", _SPIN.format("second")):
            await_samples("second")
    assert run.returncode == 0
