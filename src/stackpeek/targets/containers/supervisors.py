"""Find the host process that supervises a container, and through it the container's name and pod.

The supervisor is containerd's shim under Docker and containerd, and conmon under Podman and CRI-O.
"""

import os
import posixpath
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import pairwise
from typing import Any, NamedTuple

from stackpeek.linux import namespaces
from stackpeek.linux.descriptor import read_file
from stackpeek.linux.root import Root
from stackpeek.linux.status import Status
from stackpeek.model.process import Container

SANDBOX_NAME = "POD"
"""Kubernetes' name for the container that holds a pod's namespaces. Other names are lower case."""

_SHIM, _CONMON = "containerd-shim", "conmon"  # the kernel truncates process names to 15 bytes
_MAX_ANCESTORS = 1000
_MAX_JSON_SIZE = 1 << 22
_DOCKER_MOUNTED_FILES = ("/etc/hostname", "/etc/hosts", "/etc/resolv.conf")
_CRI_PREFIX = "io.kubernetes.cri."


class Supervisor(NamedTuple):
    """A containerd shim or conmon process, with what its command line says about its container."""

    directory: str
    """The process's directory in /proc."""
    id: str
    """The container's id. A shim that supervises a whole pod has the id of the sandbox."""
    name: str | None
    """The container's name. Only conmon knows it."""
    namespace: str | None
    """The containerd namespace, which is "moby" for Docker. None for conmon."""


def find_among_ancestors(pid: int, procfs: str) -> Supervisor | None:
    """Return the outermost supervisor among the ancestors of a process.

    An inner one is not trusted, because a process in a container can take any name.
    """
    outermost = None
    with suppress(OSError):
        status = Status(f"{procfs}/{pid}/status")
        for _ in range(_MAX_ANCESTORS):
            if not (parent := status.parent_id):
                break
            status = Status(f"{procfs}/{parent}/status")
            outermost = _read_supervisor(f"{procfs}/{parent}", status.name) or outermost
    return outermost


def find_all(procfs: str) -> Iterator[Supervisor]:
    """Yield every supervisor that does not itself run under another."""
    for status in namespaces.process_statuses(procfs):
        pid = status.process_id
        supervisor = _read_supervisor(f"{procfs}/{pid}", status.name)
        if supervisor and not find_among_ancestors(pid, procfs):
            yield supervisor


def _read_supervisor(directory: str, process_name: str) -> Supervisor | None:
    if process_name not in (_SHIM, _CONMON):
        return None
    try:
        argv = os.fsdecode(read_file(f"{directory}/cmdline")).split("\0")
    except OSError:
        return None
    # Keep the first use of each option: conmon's own come before those that it passes on.
    options = dict(reversed(list(pairwise(argv))))
    if process_name == _CONMON and "-c" in options:
        return Supervisor(directory, options["-c"], options.get("-n"), None)
    if process_name == _SHIM and "-id" in options:
        return Supervisor(directory, options["-id"], None, options.get("-namespace", "default"))
    return None


def describe(container: Container, supervisor: Supervisor) -> Container | None:
    """Return the container with its runtime, name and pod filled in.

    Return None if nothing shows that the container belongs to this supervisor.
    """
    if supervisor.namespace is None:
        if container.id != supervisor.id:
            return None
        if container.runtime == "cri-o":
            return _parse_kubernetes_name(container._replace(name=supervisor.name))
        return container._replace(runtime="podman", name=supervisor.name)
    config = _read_bundle_config(container, supervisor)
    if not config and container.id != supervisor.id:
        return None
    if supervisor.namespace == "moby":
        name = _read_docker_name(container, supervisor, config)
        return _parse_kubernetes_name(container._replace(runtime="docker", name=name))
    annotations = config.get("annotations")
    name = _get_string(annotations, f"{_CRI_PREFIX}container-name")
    name = name or _get_string(annotations, "nerdctl/name")
    if _get_string(annotations, f"{_CRI_PREFIX}container-type") == "sandbox":
        name = SANDBOX_NAME
    namespace = _get_string(annotations, f"{_CRI_PREFIX}sandbox-namespace")
    pod = _get_string(annotations, f"{_CRI_PREFIX}sandbox-name")
    return Container("containerd", container.id, name, namespace and pod and f"{namespace}/{pod}")


def describe_from_kubelet_logs(container: Container, procfs: str) -> Container:
    """Return the container with its name and pod filled in, if the kubelet has a log link for it.

    The links are named POD_NAMESPACE_CONTAINER-ID.log, and any user may list them.
    """
    suffix = f"-{container.id}.log"
    for root in ("", f"{procfs}/1/root"):
        with suppress(OSError):
            for link in os.listdir(f"{root}/var/log/containers"):
                if link.endswith(suffix) and link.count("_") == 2:
                    pod, namespace, name = link.removesuffix(suffix).split("_")
                    return container._replace(name=name, pod=f"{namespace}/{pod}")
    return container


def _read_bundle_config(container: Container, shim: Supervisor) -> dict[str, Any]:
    """Read the config.json of the container's OCI bundle.

    A shim's working directory is its first container's bundle. The pod's others are next to it.
    """
    try:
        bundles = posixpath.dirname(os.readlink(f"{shim.directory}/cwd"))
    except OSError:
        return {}
    return _read_json(shim, f"{bundles}/{container.id}/config.json")


def _read_docker_name(container: Container, shim: Supervisor, config: dict[str, Any]) -> str | None:
    """Read the container's name from DATA_ROOT/containers/ID/config.v2.json.

    Docker mounts files such as /etc/hosts from that directory, which reveals where it is.
    """
    mounts = config.get("mounts")
    sources = [
        _get_string(mount, "source") or ""
        for mount in (mounts if isinstance(mounts, list) else ())
        if _get_string(mount, "destination") in _DOCKER_MOUNTED_FILES
    ]
    directories = [posixpath.dirname(posixpath.dirname(source)) for source in sources]
    for directory in (*directories, "/var/lib/docker/containers"):
        docker_config = _read_json(shim, f"{directory}/{container.id}/config.v2.json")
        if name := _get_string(docker_config, "Name"):
            return name.removeprefix("/")
    return None


def _parse_kubernetes_name(container: Container) -> Container:
    """Split a name of the form k8s_CONTAINER_POD_NAMESPACE_UID_ATTEMPT (CRI-O and cri-dockerd)."""
    match (container.name or "").split("_"):
        case ["k8s", name, pod, namespace, _, _]:
            return container._replace(name=name, pod=f"{namespace}/{pod}")
    return container


def _read_json(supervisor: Supervisor, path: str) -> dict[str, Any]:
    """Read a JSON object from a path under the supervisor's root. Return {} on any failure."""
    import json

    with (
        suppress(OSError, ValueError, RecursionError),
        closing(Root(f"{supervisor.directory}/root")) as root,
        root.open(path) as file,
    ):
        if isinstance(document := json.loads(os.read(file.fd, _MAX_JSON_SIZE)), dict):
            return document
    return {}


def _get_string(document: object, key: str) -> str | None:
    value = document.get(key) if isinstance(document, dict) else None
    return value if value and isinstance(value, str) else None
