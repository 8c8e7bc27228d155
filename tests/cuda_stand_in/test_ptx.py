"""NVIDIA's assembler takes every kernel, and the stand-in knows every instruction in them."""

import ctypes
import os
import re
from pathlib import Path

import pytest

from commands import run

KERNELS = {path.stem: path for path in sorted(Path(os.environ["PTX_DIR"]).glob("*.ptx"))}
# These take any address, or work on a few numbers.
UNFUSED = re.compile(r".*_any_f(32|64)|fold|decide|unscale|tally|.*_prepare")
MODULE_HEADER = re.compile(r"^\.(version|target|address_size) .*", re.MULTILINE)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_every_kernel_assembles_without_spills(architecture, tmp_path):
    # As one module, since ptxas takes longer to start than to assemble most of them.
    first, *rest = (path.read_text() for path in KERNELS.values())
    module = tmp_path / "all.ptx"
    module.write_text(first + "".join(MODULE_HEADER.sub("", text) for text in rest))
    run(
        *(os.environ["PTXAS"], f"--gpu-name={architecture}", module, "-o", tmp_path / "all.cubin"),
        *("--warn-on-spills", "--warn-on-local-memory-usage", "--warning-as-error"),
    )


def test_fused_kernels_move_their_widest_components_128_bits_at_a_time():
    fused = {name: path for name, path in KERNELS.items() if not UNFUSED.fullmatch(name)}
    assert "adam3_f32_f32_f32_f32" in fused
    for name, path in fused.items():
        wide = re.findall(r"\b(ld|st)\.global\S*\.(?:v4\.\w32|v2\.\w64)", path.read_text())
        assert wide, name
        if re.fullmatch(r"[a-z]+\d+(_f32)+", name):  # An update writes all but the gradient.
            operands = name.count("_f32")
            assert wide.count("ld") >= operands, name
            assert wide.count("st") >= operands - 1, name


def test_every_instruction_has_one_right_result():
    """The stand-in ends the process at any that is approximate, or that ptxas is free to fuse."""
    driver = ctypes.CDLL("libcuda.so.1")
    context, module, function = (ctypes.c_void_p() for _ in range(3))
    assert driver.cuInit(0) == 0
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    for name, path in KERNELS.items():
        assert driver.cuModuleLoadData(ctypes.byref(module), path.read_bytes()) == 0
        assert driver.cuModuleGetFunction(ctypes.byref(function), module, name.encode()) == 0
