"""Users' rules that say nothing about their slots, at every width."""

import re

import numpy as np
import pytest
from packing import COUNT, QUICK, in_new_process, load_mlir

import liboptim
from commands import run
from liboptim.compiler import (
    atan2,
    exp,
    log,
    maximum,
    mean,
    minimum,
    rule,
    sign,
    sqrt,
    state,
    where,
)


@rule
def plain_adam(p, g, step, m=state(), v=state(), lr=1e-3):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    update = m / (1 - 0.9**step) / (sqrt(v / (1 - 0.999**step)) + 1e-8)
    return p - lr * update, {"m": m, "v": v}


@rule
def lazy_adam(p, g, m=state(), v=state(), lr=1e-3):
    beta = where(g != 0, 0.999, 1.0)
    m, v = 0.9 * m + 0.1 * g, beta * v + (1 - beta) * g * g
    return p - lr * m / (sqrt(v) + 1e-12), {"m": m, "v": v}


@rule
def guarded_adam(p, g, m=state(), v=state(), lr=1e-3):
    m, v = 0.9 * m + 0.1 * g, 0.999 * abs(v) + 0.001 * g * g
    return p - lr * m / (sqrt(v) + 1e-12), {"m": m, "v": v}


@rule
def stored_root(p, g, m=state(), r=state(), lr=1e-3):
    m, r = 0.9 * m + 0.1 * g, sqrt(0.999 * r**2 + 0.001 * g**2)
    return p - lr * m / (r + 1e-12), {"m": m, "r": r}


@rule
def stored_inverse(p, g, v=state(non_negative=True), w=state(), lr=1e-3):
    v = 0.999 * v + 0.001 * g * g
    return p - lr * w * g, {"v": v, "w": 1 / (sqrt(v) + 1e-12)}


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


@rule
def blended(p, g, m=state(), v=state(non_negative=True), lr=1e-3):
    g = (g + 0.01 * sign(g)) * minimum(1, abs(g))
    m, v = m + 0.1 * (g - m), (19 * v + g**2) / 20 + 1e-16
    return p - lr * m / (sqrt(v) + 1e-8), {"m": m, "v": v}


@rule
def belief(p, g, m=state(), v=state(non_negative=True), lr=1e-3):
    m = 0.9 * m + 0.1 * g
    v = 0.95 * v + 0.05 * (g - m) ** 2
    return p - lr * m / (sqrt(v) + 1e-8), {"m": m, "v": v}


@rule
def quick_start(p, g, first_update, m=state(), v=state(non_negative=True), lr=1e-3):
    beta = where(first_update, 0, 0.9)
    m, v = beta * m + (1 - beta) * g, 0.95 * v + 0.05 * g * g
    return p - lr * m / (sqrt(v) + 1e-8), {"m": m, "v": v}


@rule
def rate_inside(p, g, m=state(), v=state(non_negative=True), lr=1e-3):
    m, v = 0.9 * m + lr * g, 0.95 * v + 0.05 * g * g
    return p - m / (sqrt(v) + 1e-8), {"m": m, "v": v}


AVERAGING = (blended, belief, quick_start, rate_inside)
WIDE = (lazy_adam, guarded_adam, stored_root, stored_inverse, rootless, centered, declared)


@pytest.fixture(scope="module", autouse=True)
def pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("narrow")
    with pytest.warns(UserWarning, match="'v' divides, .* declare it non_negative"):
        liboptim.load_pack(plain_adam.compile(folder, "-f", "f32,state8", "-g", "none"))
    load_mlir(folder, "".join(each.mlir for each in (*WIDE, *AVERAGING, schedule_free)), *QUICK)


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
@pytest.mark.parametrize("name", [each.name for each in (plain_adam, *WIDE)])
def test_gradients_of_mixed_sizes_move_each_weight_as_at_full_width(name, bits):
    sizes = 10.0 ** -(np.arange(COUNT) % 7)
    np.testing.assert_allclose(movement(name, bits, sizes)[0], movement(name, 32, sizes)[0], 0.05)


@pytest.mark.parametrize(("bits", "error"), [(16, 0.02), (8, 0.2), (4, 0.5)])
def test_a_copy_of_the_weight_alone_keeps_full_width(bits, error):
    (moved, size), (expected, _) = (movement("schedule_free", each, 1) for each in (bits, 32))
    assert np.linalg.norm(moved - expected) < error * np.linalg.norm(expected)
    assert size == pytest.approx(4 + bits / 8, abs=0.1)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("blended", 0.95 * 5 * (1 - 0.9**2 / 0.95) / 1.5**2),
        ("belief", 0.95 / 1024 + 0.05 * 0.9**2),
        ("quick_start", 0.95 / 1024),
        ("rate_inside", 0.95 / 1024),
    ],
)
def test_a_second_moment_has_a_floor_at_four_bits_only_where_exact_ones_do(name, expected):
    zeros = np.zeros(COUNT, np.float32)
    opt = liboptim.Optimizer(name, {"w": zeros.copy()}, state_bits=4)
    opt.step({"w": zeros})
    opt.write_state("w", "m", zeros + 1)
    opt.write_state("w", "v", zeros + 1 / 1024)
    opt.step({"w": zeros})
    assert opt.stats()["state_bytes"] < 1.25 * COUNT
    assert opt.read_state("w")["v"].mean() == pytest.approx(expected, rel=0.01)


def average(old, new):
    return 0.9 * old + 0.1 * new


def bits_allowed(folder, variant):
    """The least that the pass allows the slots m and v."""
    (folder / "variant.mlir").write_text(variant.mlir)
    text = run("optim-opt", "--optim-pipeline", "variant.mlir", cwd=folder)
    slots = (re.search(rf'{{[^{{]*optim.state = "{name}"[^}}]*', text)[0] for name in "mv")
    return tuple(32 if "exact" in slot else 16 if "unpacked" in slot else 4 for slot in slots)


def least_bits(folder, second_moment, update, non_negative):
    """Of Adam with those two formulas."""

    @rule
    def variant(p, g, m=state(), v=state(non_negative=non_negative)):
        m = average(m, g)
        v = second_moment(g, m, v)
        return p - update(m, v), {"m": m, "v": v}

    return bits_allowed(folder, variant)


def over_root(m, v):
    return m / (sqrt(v) + 1e-8)


def of_squares(g, m, v):
    return average(v, g * g)


# Each with the least bits of m and v if v is declared non_negative.
SECOND_MOMENTS = {
    "adam": (of_squares, (4, 4)),
    "interpolated": (lambda g, m, v: v + 0.1 * (g * g - v), (4, 4)),
    "adabelief": (lambda g, m, v: 0.9 * v + 0.1 * (g - m) * (g - m), (4, 4)),
    "yogi": (lambda g, m, v: v - 0.1 * sign(v - g * g) * g * g, (4, 4)),
    "lazy": (lambda g, m, v: where(g != 0, 0.9, 1.0) * v + g * g, (4, 4)),
    "guarded": (lambda g, m, v: average(abs(v), g * g), (4, 4)),
    "beside the gradient": (lambda g, m, v: abs(g + 0.9 * v), (4, 4)),
    "squared mean": (lambda g, m, v: average(v, m * m), (16, 16)),
    "size of the mean": (lambda g, m, v: average(v, abs(m)), (16, 16)),
    "reset by the mean": (lambda g, m, v: where(m * g > 0, v, 0) + g * g, (16, 16)),
    "averaged variance": (lambda g, m, v: average(v, g * g - m * m), (32, 16)),
}
UPDATES = {
    "negative power": (lambda m, v: m * v**-0.5, (4, 4)),
    "cube root": (lambda m, v: m / v ** (1 / 3), (4, 4)),
    "atan2": (lambda m, v: atan2(m, sqrt(v)), (4, 4)),
    "squared root": (lambda m, v: m / sqrt(v) ** 2, (16, 16)),
    "two roots": (lambda m, v: m / sqrt(v) / sqrt(v), (16, 16)),
    "squared inverse root": (lambda m, v: m * (v**-0.5) ** 2, (16, 16)),
    "logarithm": (lambda m, v: m * log(sqrt(v)), (16, 16)),
    "exponential": (lambda m, v: m * exp(v), (16, 16)),
    "exponent": (lambda m, v: m * 0.5**v, (16, 16)),
    "condition": (lambda m, v: m / where(v > 1e-9, 1, 1e-8), (16, 16)),
    "negative factor": (lambda m, v: m / sqrt(v + -0.5 * m * m), (32, 32)),
    "root of a mean": (lambda m, v: m / sqrt(mean(v)), (4, 4)),
    "root of a row's mean": (lambda m, v: m / sqrt(mean(v, -1)), (4, 4)),
    "norm of the step": (lambda m, v: (u := over_root(m, v)) / sqrt(mean(u * u)), (4, 4)),
    "mean size of the step": (lambda m, v: (u := over_root(m, v)) / mean(abs(u) ** 3), (4, 4)),
    "count of signs": (lambda m, v: over_root(m, v) / (mean(m > 0) + 1e-3), (4, 4)),
    "norm of a row": (lambda m, v: (u := over_root(m, v)) / sqrt(mean(u * u, -1)), (16, 16)),
    "norm of a column": (lambda m, v: over_root(m, v) / sqrt(mean(m * m, -2)), (16, 16)),
    "sum that cancels": (lambda m, v: over_root(m, v) / mean(m), (16, 16)),
    "norm with no root": (lambda m, v: m / sqrt(mean((m / v) ** 2)), (16, 16)),
    "mean of reciprocals": (lambda m, v: m * mean(v**-0.5), (16, 16)),
    "norm of reciprocals": (lambda m, v: m / sqrt(mean((v**-0.5) ** 2)), (16, 16)),
    "difference of means": (lambda m, v: m / sqrt(mean(v) - mean(m * m)), (32, 32)),
}
VARIANTS = {name: (moment, over_root, bits) for name, (moment, bits) in SECOND_MOMENTS.items()}
VARIANTS |= {name: (of_squares, update, bits) for name, (update, bits) in UPDATES.items()}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_divisor_is_packed_only_if_it_is_unsigned_and_under_a_root(tmp_path, name):
    second_moment, update, bits = VARIANTS[name]
    assert least_bits(tmp_path, second_moment, update, True) == bits
    undeclared = least_bits(tmp_path, second_moment, update, False)
    assert undeclared == tuple(max(each, 16) for each in bits)


def test_a_mean_of_quotients_is_packed(tmp_path):
    @rule
    def laprop(p, g, m=state(), v=state(non_negative=True)):
        v = average(v, g * g)
        m = average(m, over_root(g, v))
        return p - m, {"m": m, "v": v}

    assert bits_allowed(tmp_path, laprop) == (4, 4)


def test_the_weights_norm_may_scale_a_packed_slot_but_a_copy_of_it_is_exact(tmp_path):
    @rule
    def lars(p, g, m=state(), v=state()):
        m = 0.9 * m + sqrt(mean(p * p) / mean(g * g)) * (g + 1e-4 * p)
        return p - m + (v - mean(p)), {"m": m, "v": mean(p)}

    assert bits_allowed(tmp_path, lars) == (4, 32)


def test_a_slot_that_replaces_the_weight_is_exact_though_it_keeps_the_weights_mean(tmp_path):
    @rule
    def recentred(p, g, m=state(), v=state()):
        return m - mean(m) + mean(p, -1), {"m": m - sign(v), "v": g}

    assert bits_allowed(tmp_path, recentred)[0] == 32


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
