import os
import venv
from pathlib import Path

import pytest

from commands import run
from tools.package import C_NAME


@pytest.fixture(scope="session")
def dist():
    return Path(os.environ["DIST"])


@pytest.fixture(scope="session")
def prefix(dist, tmp_path_factory):
    """The C archive, unpacked."""
    folder = tmp_path_factory.mktemp("c")
    run("tar", "-xf", dist / f"{C_NAME}.tar.gz", cwd=folder)
    (only,) = folder.iterdir()
    return only


@pytest.fixture(scope="session")
def lib(prefix):
    (archive,) = prefix.rglob("liboptim.a")
    return archive.parent


@pytest.fixture
def python(tmp_path):
    """Runs Python in a new environment in tmp_path, with none of the checkout's tools in reach."""
    venv.create(tmp_path / "venv", with_pip=True)
    program = tmp_path / "venv/bin/python"
    return lambda *words: run(program, *words, cwd=tmp_path, PATH=os.defpath, PYTHONPATH=None)
