"""A build that takes its kernels from another one."""

import shutil
import sys
from pathlib import Path

import pytest
from built import KERNELS

from commands import run

ROOT = Path(__file__).parents[2]


def test_kernels_from_other_source_are_refused(tmp_path):
    for folder in ("capi", "cmake", "compiler", "generators", "runtime"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "CMakeLists.txt", tmp_path)
    configure = [
        *("cmake", "-B", "build", "-DLIBOPTIM_MINIMAL=ON", "-DLIBOPTIM_KERNEL_SETS=sse41"),
        *("-GNinja", f"-DLIBOPTIM_KERNEL_DIR={KERNELS}", f"-DPython_EXECUTABLE={sys.executable}"),
    ]
    run(*configure, cwd=tmp_path)

    with (tmp_path / "generators/rules/sgd.cpp").open("a") as rule:
        rule.write("// Changed.\n")
    with pytest.raises(AssertionError, match=r"has no linux-x86_64/sse41\s+from\s+this\s+source"):
        run("cmake", "--build", "build", cwd=tmp_path)
