import pytest

from tests.rigs.toolchain import build


@pytest.fixture(scope="session")
def library(session_folder):
    flags = ("-O1", "-g", "-shared", "-fPIC", "-DPREFIX=real")
    return build(session_folder / "work/libwork.so", "work.c", *flags)


@pytest.fixture(scope="session")
def programs(session_folder):
    """Two that have their functions at the same addresses."""
    flags = ("-O1", "-no-pie", "-DPROGRAM")
    return [
        build(session_folder / "work" / name, "work.c", *flags, f"-DPREFIX={name}")
        for name in ("first", "later")
    ]
