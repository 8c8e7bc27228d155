"""A user's rule on OpenCL."""

import os
from pathlib import Path

import numpy as np
import pytest
import traced
from packing import data, train
from test_operations import CASES, SPECIAL, one_of_all, operands

import liboptim
from commands import run

ON_DEVICE = Path(os.environ["BUILD"], "tests/packs/optim_on_device")


def on_opencl(folder, pack, rule, files, **options):
    for name, values in files.items():
        values.astype(float).tofile(folder / name)
    words = [str(word) for option in options.items() for word in option]
    run(ON_DEVICE, pack, rule, *words, cwd=folder, LIBOPTIM_TEST_DEVICE="opencl")
    return np.fromfile(folder / "result")


def test_a_pack_has_gpu_kernels_that_agree_with_the_cpus(tmp_path):
    pack = traced.adabelief.compile(tmp_path / "pack", "-f", "f32")
    assert ".entry" in (pack / "cuda/cuda.cpp").read_text()
    liboptim.load_pack(pack)
    weights, grads = data(6)
    options = {"lr": 0.05, "max_grad_norm": 3.0, "accumulation_steps": 2}
    result = on_opencl(tmp_path, pack, "adabelief", {"weights": weights, "grads": grads}, **options)
    np.testing.assert_allclose(result, train("adabelief", 6, **options)[0], atol=1e-6)


def test_a_pack_without_them_says_so(tmp_path):
    pack = traced.adabelief.compile(tmp_path / "pack", "-f", "f32", "--gpus", "none")
    weights, grads = data(1)
    with pytest.raises(AssertionError, match="compiled with no kernels for"):
        on_opencl(tmp_path, pack, "adabelief", {"weights": weights, "grads": grads})


def test_every_operation_gives_what_numpy_does(tmp_path):
    (tmp_path / "all.mlir").write_text(one_of_all())
    run("optimc", "all.mlir", "--rules-only", "-f", "f32", "-o", "pack", cwd=tmp_path)
    a, b = (np.tile(each, (len(CASES), 1)) for each in operands(np.float32, SPECIAL))
    cases = np.arange(len(CASES)).repeat(a.shape[1])
    files = {"weights": a, "grads": b, "case": cases}
    results = on_opencl(tmp_path, "pack", "one_of_all", files).reshape(a.shape)
    for (name, (_, reference)), result in zip(CASES.items(), results, strict=True):
        with np.errstate(all="ignore"):
            expected = reference(a[0].astype(float), b[0].astype(float))
        np.testing.assert_allclose(result, expected, rtol=16 * 2**-23, err_msg=name)
