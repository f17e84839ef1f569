"""Container images made of local files, as archives that containerd imports."""

import hashlib
import io
import json
import os
import shutil
import sys
import tarfile
from importlib import metadata
from pathlib import Path

import pytest

import stackpeek
from stackpeek import _core
from tests.rigs import pythons, roots, toolchain

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_DEPENDENCIES = ("isal", "pycxxfilt", "zstandard")


def layer(tree, path):
    toolchain.run("tar", "-C", tree, "-cf", path, ".")
    return path


def write_archive(path, images):
    """`images` goes from a name to its layers and its settings, such as User."""
    documents, manifest, digests = {}, [], {}
    with tarfile.open(path, "w") as archive:
        for number, (name, (layers, settings)) in enumerate(images.items()):
            for each in set(layers) - set(digests):
                with each.open("rb") as file:
                    digests[each] = "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
                archive.add(each, each.name)
            documents[f"{number}.json"] = {
                "architecture": _ARCHITECTURES[os.uname().machine],
                "os": "linux",
                "config": {"Env": ["PATH=/bin"], **settings},
                "rootfs": {"type": "layers", "diff_ids": [digests[each] for each in layers]},
            }
            names = [each.name for each in layers]
            manifest.append({"Config": f"{number}.json", "RepoTags": [name], "Layers": names})
        for name, document in (documents | {"manifest.json": manifest}).items():
            text = json.dumps(document).encode()
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text))
    return path


def make_stackpeek_tree(tree):
    """What puts this checkout's stackpeek on top of `roots.make_python_root`."""
    python = pythons.find("debian").resolve()
    if python.name != "python{}.{}".format(*sys.version_info):
        pytest.skip(f"needs stackpeek built for {python}")
    site = tree / "opt/stackpeek"
    leftovers = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(stackpeek.__file__).parent, site / "stackpeek", ignore=leftovers)
    shutil.copy(_core.__file__, site / "stackpeek")
    for name in _DEPENDENCIES:
        for file in metadata.files(name):
            if ".." not in file.parts and "__pycache__" not in file.parts:
                (site / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.locate(), site / file)
    toolchain.run(python, "-m", "compileall", "-q", "--invalidation-mode=unchecked-hash", site)
    modules = Path("/usr/lib", python.name).glob("lib-dynload/*.so")
    roots.copy_libraries([*site.rglob("*.so"), *modules], tree)
    (tree / "bin").mkdir()
    (tree / "bin/sleep").symlink_to("busybox")
    (command := tree / "bin/stackpeek").write_text(
        f"#!{roots.PYTHON}\nimport sys\nsys.path.append('/opt/stackpeek')\n"
        "from stackpeek.cli.main import main\nsys.exit(main())\n"
    )
    command.chmod(0o755)
    return tree
