"""Find the container that a process runs in, from its cgroups, ancestors, mounts and environment.

A "managed" container has an id and a supervisor process (containerd's shim or conmon), as under
Docker, Podman and Kubernetes. For Enroot, Apptainer and Charliecloud, only the runtime is known.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from stackpeek.linux import cgroups
from stackpeek.linux.descriptor import open_path, read_file
from stackpeek.model.process import Container

if TYPE_CHECKING:
    from stackpeek.targets.containers.supervisors import Supervisor

_ID_LENGTH = 64
_HEX_DIGITS = frozenset("0123456789abcdef")
# The text before the id in a cgroup's name. Prefixes such as "crio-conmon" are left out on purpose:
# those cgroups hold the supervisor, not the container.
_RUNTIME_BY_CGROUP_PREFIX = {
    "docker": "docker",
    "libpod": "podman",
    "libpod-payload": "podman",
    "cri-containerd": "containerd",
    "nerdctl": "containerd",
    "crio": "cri-o",
}
_RUNTIME_BY_VARIABLE = {
    "APPTAINER_CONTAINER": "apptainer",
    "SINGULARITY_CONTAINER": "apptainer",
    "CH_RUNNING": "charliecloud",
}


class ContainerDetector:
    """Finds the container of each process, and caches what it reads about a container.

    A field that cannot be read for lack of permission is None. If stackpeek itself runs in a
    container, that container counts as the host.
    """

    def __init__(self, procfs: str) -> None:
        self._procfs = procfs
        self._own_mount_id = _first_mount_id("/proc/self")
        self._cache: dict[tuple[Container, ...], Container] = {}

    def detect(self, pid: int, environment: Mapping[str, str]) -> Container | None:
        """Return the container of a process, given its environment, or None if it is in none."""
        directory, mount_id = self._find_live_thread(pid)
        if container := self._detect_managed(pid, directory, mount_id):
            return container
        # A job that is submitted from a container inherits its variables, but not its mounts.
        if mount_id in (None, self._own_mount_id, self._host_mount_id):
            return None
        runtime = _runtime_from_environment(environment) or _runtime_from_mounts(directory)
        return Container(runtime) if runtime else None

    def detect_managed(self, pid: int) -> Container | None:
        """Return the container of a process only if it has an id, as under Docker or containerd."""
        return self._detect_managed(pid, *self._find_live_thread(pid))

    def _find_live_thread(self, pid: int) -> tuple[str, bytes | None]:
        """Return the /proc directory of a live thread of the process, and its first mount id.

        A main thread that has exited shows neither mounts nor v1 cgroups.
        """
        directory = f"{self._procfs}/{pid}"
        if (mount_id := _first_mount_id(directory)) is None:
            with suppress(OSError):
                directory += f"/task/{os.listdir(f'{directory}/task')[-1]}"
                mount_id = _first_mount_id(directory)
        return directory, mount_id

    def _detect_managed(self, pid: int, directory: str, mount_id: bytes | None) -> Container | None:
        in_paths = _parse_cgroup_paths(cgroups.read_paths(directory))
        if nested := tuple(c for c in in_paths if c not in self._own_containers):
            if nested not in self._cache:
                # Trust only the outermost, since it can give any name to the cgroups below its own.
                self._cache[nested] = self._add_metadata(pid, nested[0])
            return self._cache[nested]
        if mount_id in (None, self._own_mount_id):
            return None
        return self._detect_from_ancestors(pid, mount_id)

    def _add_metadata(self, pid: int, container: Container) -> Container:
        """Add the runtime, name and pod to a container whose id came from a cgroup."""
        from stackpeek.targets.containers import supervisors

        parent = supervisors.find_among_ancestors(pid, self._procfs)
        described = supervisors.describe(container, parent) if parent else None
        if described is None:  # for example, an orphan adopted by another container of its pod
            owners = (owner for owner in self._all_supervisors if owner.id == container.id)
            described = next((supervisors.describe(container, owner) for owner in owners), None)
        if described is None and parent and parent.namespace and not container.runtime:
            described = container._replace(runtime="containerd")
        described = described or container
        if described.name:
            return described
        return supervisors.describe_from_kubelet_logs(described, self._procfs)

    def _detect_from_ancestors(self, pid: int, mount_id: bytes | None) -> Container | None:
        """Find a container through its supervisor, when no cgroup name has its id.

        Rootless Podman may create no cgroup, and `ctr` allows any cgroup name.
        """
        from stackpeek.targets.containers import supervisors

        parent = supervisors.find_among_ancestors(pid, self._procfs)
        # The supervisor also starts the OCI runtime and a cleanup command, which share its mounts.
        if parent is None or mount_id == _first_mount_id(parent.directory):
            return None
        container = Container(None, parent.id)
        key = (container,)
        if key not in self._cache:
            self._cache[key] = supervisors.describe(container, parent) or container
        return self._cache[key]

    @cached_property
    def _own_containers(self) -> list[Container]:
        return _parse_cgroup_paths(cgroups.read_paths("/proc/self"))

    @cached_property
    def _host_mount_id(self) -> bytes | None:
        return _first_mount_id(f"{self._procfs}/1")

    @cached_property
    def _all_supervisors(self) -> "list[Supervisor]":
        from stackpeek.targets.containers import supervisors

        return list(supervisors.find_all(self._procfs))


def _parse_cgroup_paths(paths: Iterable[str]) -> list[Container]:
    """Return the containers whose ids appear in these cgroup paths, outermost first.

    A container's cgroup is named PREFIX-ID, PREFIX-ID.scope, SLICE:PREFIX:ID or just ID.
    """
    by_id: dict[str, Container] = {}
    for path in paths:
        parent = ""
        for component in path.split("/"):
            name = component.removesuffix(".scope")
            head, container_id = name[:-_ID_LENGTH], name[-_ID_LENGTH:]
            if len(container_id) == _ID_LENGTH and _HEX_DIGITS.issuperset(container_id):
                prefix = head[:-1].rpartition(":")[2]
                if not head or prefix in _RUNTIME_BY_CGROUP_PREFIX:
                    runtime = _RUNTIME_BY_CGROUP_PREFIX.get(prefix or parent)
                    by_id.setdefault(container_id, Container(runtime, container_id))
            parent = component
    return list(by_id.values())


def _first_mount_id(directory: str) -> bytes | None:
    """Return the id of the first mount of the process at /proc/PID, or None if it has exited.

    The id identifies the mount namespace. Unlike ns/mnt, it can be read without any permission, and
    reading it touches no file system.
    """
    try:
        with open_path(f"{directory}/mountinfo") as table:
            return os.read(table.fd, 16).partition(b" ")[0]
    except OSError:
        return None


def _runtime_from_mounts(directory: str) -> str | None:
    try:
        lines = read_file(f"{directory}/mountinfo").split(b"\n")[:-1]
    except OSError:
        return None
    # Enroot sets no environment variable, but it bind-mounts its lock file onto itself.
    if any(line.split(b" ")[4] == b"/.lock" for line in lines):
        return "enroot"
    return None


def _runtime_from_environment(environment: Mapping[str, str]) -> str | None:
    for variable, runtime in _RUNTIME_BY_VARIABLE.items():
        if variable in environment:
            return runtime
    return None
