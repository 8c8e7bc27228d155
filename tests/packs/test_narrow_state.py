"""Users' rules that say nothing about their slots, at every width."""

import numpy as np
import pytest
from packing import COUNT, QUICK, in_new_process, load_mlir

import liboptim
from liboptim.compiler import maximum, rule, sqrt, state, where


@rule
def plain_adam(p, g, step, m=state(), v=state(), lr=1e-3):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    update = m / (1 - 0.9**step) / (sqrt(v / (1 - 0.999**step)) + 1e-8)
    return p - lr * update, {"m": m, "v": v}


@rule
def rootless(p, g, m=state(), u=state(non_negative=True), lr=1e-3):
    m, u = 0.9 * m + 0.1 * g, maximum(0.999 * u, abs(g) + 1e-8)
    return p - lr * m / u, {"m": m, "u": u}


@rule
def centered(p, g, s=state(non_negative=True), a=state(), lr=1e-3):
    s, a = 0.9 * s + 0.1 * g * g, 0.9 * a + 0.1 * g
    return p - lr * g / (sqrt(s - a * a) + 1e-8), {"s": s, "a": a}


@rule
def schedule_free(y, g, step, first_update, z=state(), v=state(non_negative=True), lr=1e-3):
    z, v = where(first_update, y, z), 0.999 * v + 0.001 * g * g
    update = lr * g / (sqrt(v / (1 - 0.999**step)) + 1e-8)
    return y + (z - y) / step + (0.9 * (1 - 1 / step) - 1) * update, {"z": z - update, "v": v}


@rule
def declared(p, g, m=state(exact=True), lr=1e-3):
    m = 0.9 * m + g
    return p - lr * m, {"m": m}


@pytest.fixture(scope="module", autouse=True)
def pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("narrow")
    with pytest.warns(UserWarning, match="'v' divides, .* declare it non_negative"):
        liboptim.load_pack(plain_adam.compile(folder, "-f", "f32,state8", "-g", "none"))
    text = rootless.mlir + centered.mlir + schedule_free.mlir + declared.mlir
    load_mlir(folder, text, *QUICK)


def movement(name, bits, sizes):
    """Of weights near 1, in 60 steps with noisy gradients of those sizes."""
    random = np.random.default_rng(0)
    start = random.uniform(0.5, 1.5, COUNT).astype(np.float32)
    weights = start.copy()
    opt = liboptim.Optimizer(name, [weights], state_bits=bits)
    for _ in range(60):
        opt.step([(sizes * (1 + 0.3 * random.standard_normal(COUNT))).astype(np.float32)])
    return weights - start, opt.stats()["state_bytes"] / COUNT


@pytest.mark.parametrize("bits", [16, 8, 4])
@pytest.mark.parametrize("name", ["plain_adam", "rootless", "centered", "declared"])
def test_gradients_of_mixed_sizes_move_each_weight_as_at_full_width(name, bits):
    sizes = 10.0 ** -(np.arange(COUNT) % 7)
    np.testing.assert_allclose(movement(name, bits, sizes)[0], movement(name, 32, sizes)[0], 0.05)


@pytest.mark.parametrize(("bits", "error"), [(16, 0.02), (8, 0.2), (4, 0.5)])
def test_a_copy_of_the_weight_alone_keeps_full_width(bits, error):
    (moved, size), (expected, _) = (movement("schedule_free", each, 1) for each in (bits, 32))
    assert np.linalg.norm(moved - expected) < error * np.linalg.norm(expected)
    assert size == pytest.approx(4 + bits / 8, abs=0.1)


# A rule whose slots are both packed with a sign, as those of plain_adam were in release 0.1.0.
SAVE_PACKED = """
import numpy as np
from liboptim.compiler import rule, state

@rule
def plain_adam(p, g, m=state(), v=state(), lr=1e-3):
    return p - lr * (m + v), {"m": g, "v": g * g}

liboptim.load_pack(plain_adam.compile(sys.argv[1], "-f", "f32", "-g", "none"))
opt = liboptim.Optimizer("plain_adam", {"w": np.zeros(4096, "f4")}, state_bits=8)
opt.step({"w": np.linspace(-2, -1, 4096, dtype="f4")})
opt.save(sys.argv[1] + "/saved")
"""


def test_a_slot_that_was_saved_packed_is_read_rightly_and_widened(tmp_path):
    in_new_process(SAVE_PACKED, tmp_path)
    weights = np.zeros(4096, np.float32)
    opt = liboptim.Optimizer("plain_adam", {"w": weights})
    opt.load(tmp_path / "saved")
    assert opt.stats()["state_bytes"] < 2.2 * 4096
    opt.step({"w": np.zeros_like(weights)})
    assert opt.stats()["state_bytes"] >= 4 * 4096
    grad, slots = np.linspace(-2, -1, 4096), opt.read_state("w")
    np.testing.assert_allclose(slots["m"], 0.9 * grad, rtol=0.13)
    np.testing.assert_allclose(slots["v"], 0.999 * grad**2, rtol=0.13)
