"""The sdist, and the wheel that was built from it and passed auditwheel and abi3audit."""

import re
import tarfile

import pytest
import wheels

from tools.lint import sources
from tools.package import NAME


@pytest.fixture
def wheel(dist):
    return max(dist.glob(f"{NAME}-*.whl"), key=lambda path: path.stat().st_mtime)


def test_the_wheel_is_manylinux_and_holds_only_the_package(wheel):
    assert re.search(r"-manylinux_2_\d+_x86_64\.whl$", wheel.name)
    wheels.check_contents(wheel)


def test_the_wheel_installs_and_trains(python, wheel):
    wheels.install_and_train(python, wheel)


def test_the_sdist_holds_all_that_generates_kernels_and_nothing_built(dist):
    """Its wheel took the kernels ready-made, so that build says nothing about these files."""
    with tarfile.open(dist / f"{NAME}.tar.gz") as sdist:
        files = {member.name.removeprefix(f"{NAME}/") for member in sdist if member.isfile()}
    assert files >= set(sources(("cmake", "compiler", "generators")))
    assert files - set(sources((".",))) == {"PKG-INFO"}
