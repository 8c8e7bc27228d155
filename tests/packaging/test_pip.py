"""Builds the last commit as a user's pip would, with only Python and a compiler to hand.

Set CMAKE_ARGS=-DLIBOPTIM_KERNEL_DIR=<build>/kernels to skip generating the kernels.
"""

import os
import re
import subprocess
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

TRAIN = """
import importlib.metadata, sys
import numpy as np, liboptim

assert liboptim.__file__.startswith(sys.prefix)
assert liboptim.__version__ == liboptim.info()["version"] == importlib.metadata.version("liboptim")
x = np.random.default_rng(0).normal(size=(64, 3))
truth, w = np.array([1, -2, 3]), np.zeros(3, np.float32)
opt = liboptim.Optimizer("adam", [w], lr=0.1, max_grad_norm=1.0)
for _ in range(300):
    opt.step([x.T @ (x @ (w - truth)) / len(x)])
np.testing.assert_allclose(w, truth, atol=1e-2)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pip")
    venv.create(folder / "venv", with_pip=True)
    return folder


def python(folder, *arguments):
    """In the clean environment, with none of the checkout's tools in reach."""
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment["PATH"] = os.defpath
    command = [folder / "venv/bin/python", *arguments]
    subprocess.run(command, cwd=folder, env=environment, check=True)


@pytest.fixture(scope="module")
def wheel(folder):
    python(folder, "-m", "pip", "wheel", "--no-deps", "-w", "wheels", f"git+{ROOT.as_uri()}")
    (built,) = (folder / "wheels").iterdir()
    return built


def test_it_is_one_abi3_wheel_with_only_the_package_in_it(wheel):
    assert "-cp310-abi3-" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        files = {name for name in archive.namelist() if not re.search(r"\.dist-info/|/$", name)}
    others = {name for name in files if not re.fullmatch(r"liboptim/.*\.pyi?", name)}
    assert others == {"liboptim/_extension.abi3.so", "liboptim/py.typed"}
    assert "liboptim/torch/__init__.py" in files


def test_it_installs_and_trains_outside_the_checkout(folder, wheel):
    python(folder, "-m", "pip", "install", wheel)
    python(folder, "-c", TRAIN)
