"""Offload, and steps that go on after their call."""

import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import liboptim

SIZE = 60_001
SLOT_BYTES = 4 * SIZE


@pytest.fixture
def grads(normal):
    return {"a": normal(SIZE), "b": normal(SIZE)}


@pytest.fixture
def twins(normal):
    """Two equal optimizers, with a parameter in each of two groups."""
    a, b = normal(SIZE), normal(SIZE)
    opts = [liboptim.Optimizer("adam", {"a": a.copy()}, max_grad_norm=1) for _ in range(2)]
    for opt in opts:
        opt.add_group({"b": b.copy()}, lr=0.1)
    return opts


def offload(opt, folder):
    opt.set_options(offload="disk", offload_dir=folder, min_offload_bytes=0)


def assert_same(first, second):
    for name in "ab":
        assert_array_equal(first.params[name], second.params[name])


def test_state_on_disk_gives_the_same_bits_and_moves_when_asked(twins, grads, tmp_path):
    opt, plain = twins
    offload(opt, tmp_path)
    for _ in range(2):
        opt.reset_stats()
        assert opt.step(grads) == plain.step(grads)
    assert_same(opt, plain)
    stats = opt.offload_stats()
    assert stats["disk_bytes"] == stats["bytes_in"] == stats["bytes_out"] == 4 * SLOT_BYTES

    opt.prefetch("b")
    assert opt.offload_stats()["resident_bytes"] == 2 * SLOT_BYTES
    opt.evict("b")
    assert opt.offload_stats()["resident_bytes"] == 0


def test_a_parked_weight_is_let_go_and_comes_back(twins, grads, tmp_path):
    opt, plain = twins
    offload(opt, tmp_path)
    array = weakref.ref(opt.params["b"])
    opt.park("b")
    assert array() is None
    assert isinstance(opt.params["b"], liboptim.Placeholder)
    assert opt.params["b"].shape == (SIZE,)
    for refused in (
        lambda: opt.step(grads),
        lambda: opt.park("b"),
        lambda: opt.remove_params("b"),
        lambda: opt.write_master("b", grads["b"]),
    ):
        with pytest.raises(RuntimeError, match=r"'b' is .*parked"):
            refused()
    for each in twins:
        each.step({"a": grads["a"]})
    opt.fetch("b", np.empty(SIZE, np.float32))
    for each in twins:
        each.step(grads)
    assert_same(opt, plain)


def test_a_parked_weight_is_saved_whole_and_outlives_its_optimizer(normal, tmp_path):
    weight = normal(SIZE)
    opt = liboptim.Optimizer("sgd", {"w": weight.copy()}, offload="disk", offload_dir=tmp_path)
    opt.park("w")
    params = opt.params
    assert_array_equal(opt.read_master("w"), weight)
    del opt
    np.savez(tmp_path / "weights.npz", **params)
    assert_array_equal(np.load(tmp_path / "weights.npz")["w"], weight)
    with pytest.raises(TypeError, match="parked"):
        pickle.dumps(dict(params))


def test_a_sliced_step_runs_only_when_advanced_and_keeps_its_arrays(twins, grads):
    opt, plain = twins
    lent = {name: grad.copy() for name, grad in grads.items()}
    array = weakref.ref(lent["a"])
    opt.begin_step(lent, sliced=True)
    del lent
    assert array() is not None
    assert_same(opt, plain)
    while not opt.advance(0):
        pass
    assert array() is None
    assert opt.last_step == plain.step(grads)
    assert_same(opt, plain)


def test_a_step_of_chosen_groups_leaves_the_others_alone(twins, grads):
    opt, plain = twins
    opt.begin_step(grads, groups=[1])
    plain.step({"b": grads["b"]})
    opt.wait(1)
    assert_same(opt, plain)


def test_a_bad_argument_does_not_cost_the_step_under_way(twins, grads):
    opt, plain = twins
    with pytest.raises(ValueError, match="groups is empty"):
        opt.begin_step(grads, groups=[])
    opt.begin_step(grads, sliced=True)
    with pytest.raises(ValueError, match="no group 2"):
        opt.wait(2)
    with pytest.raises(ValueError, match="negative"):
        opt.advance(-1)
    assert opt.last_step == plain.step(grads)


def test_dropping_the_optimizer_finishes_its_step(twins, grads):
    plain, weights = twins[1], twins[0].params["b"]
    twins.pop(0).begin_step(grads, sliced=True)
    plain.step(grads)
    assert_array_equal(weights, plain.params["b"])


def test_a_step_that_fails_in_the_background_has_no_result(twins, grads, tmp_path):
    opt, plain = twins
    for each in twins:
        each.step(grads)
    offload(opt, tmp_path / "missing")
    opt.begin_step(grads)
    result = opt.last_step
    with pytest.raises(OSError, match="missing"):
        opt.wait()
    with pytest.raises(RuntimeError, match="the step failed"):
        _ = result.status
    offload(opt, tmp_path)
    assert opt.step(grads) == plain.step(grads)
    assert_same(opt, plain)


def test_a_program_can_end_in_the_middle_of_a_step():
    program = """if True:
        import liboptim, numpy
        opt = liboptim.Optimizer("adam", [numpy.ones(2_000_000, "f4")])
        opt.begin_step([numpy.ones(2_000_000, "f4")], sliced=True)
        opt.advance(0)
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, b"")
