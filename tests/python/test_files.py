"""Saving and loading."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import liboptim


@pytest.mark.parametrize("stop", [2, 6, 8])
@pytest.mark.parametrize("bits", [32, 4])
def test_a_resumed_run_gives_the_bits_of_one_never_stopped(normal, tmp_path, bits, stop):
    batches = [{"a": normal(4099), "b": normal(3, 5)} for _ in range(20)]
    batches[1]["b"][2, 4] = np.inf
    params = {"a": normal(4099, dtype=ml_dtypes.bfloat16), "b": normal(3, 5)}
    options = {"loss_scale": "dynamic", "growth_interval": 2, "accumulation_steps": 4, "seed": 7}
    opt = liboptim.Optimizer("adamw", params, lr=0.1, state_bits=bits, master_bits=24, **options)
    for grads in batches[:stop]:
        assert opt.loss_scale > 1
        opt.step(grads)
    opt.save(tmp_path / "état")

    copies = {name: param.copy() for name, param in params.items()}
    resumed = liboptim.Optimizer("adamw", copies)
    resumed.load(str(tmp_path / "état"))
    for grads in batches[stop:]:
        assert resumed.loss_scale == opt.loss_scale
        assert resumed.step(grads) == opt.step(grads)
    for name in params:
        assert_array_equal(resumed.read_master(name), opt.read_master(name))


def test_a_path_need_not_be_utf8(tmp_path):
    opt, resumed = (liboptim.Optimizer("sgd", [np.ones(3)], lr=lr) for lr in (2, 1))
    opt.save(bytes(tmp_path) + b"/\xff")
    resumed.load(tmp_path / "\udcff")
    assert resumed.options(0)["lr"] == 2


def test_a_refused_file_raises_by_its_cause(tmp_path):
    opt = liboptim.Optimizer("sgd", [np.ones(3)])
    with pytest.raises(OSError, match="missing"):
        opt.load(bytes(tmp_path) + b"/missing\xff")
    with pytest.raises(ValueError, match="null"):
        opt.save(f"{tmp_path}/cut\0short")
    liboptim.Optimizer("adam", [np.ones(3)]).save(tmp_path / "adam")
    with pytest.raises(liboptim.CheckpointError, match="adam"):
        opt.load(tmp_path / "adam")
    assert [path.name for path in tmp_path.iterdir()] == ["adam"]
