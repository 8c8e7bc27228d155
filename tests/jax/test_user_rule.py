"""A user's rule, from the decorator through optimc to JAX, beside its native pack."""

import os

import jax.numpy as jnp
import pytest
from side_by_side import arrays, assert_matches, train, train_natively

import liboptim
import liboptim.jax
from liboptim import compiler as c

AWKWARD = 'it is """ \\n {not} \'code\' é'


@c.rule
def medley(
    param,
    grad,
    step,
    m=c.state(),
    peak=c.state(non_negative=True, initial="floor"),
    phase=c.carry(0.5),
    lr=c.number(0.1, AWKWARD, min=0),
    floor=0.25,
    damped=True,
):
    """Every function that a rule can call, on scalars and on elements."""
    c.require(floor > 0, AWKWARD)
    phase = phase * c.cos(1 / step) + c.sin(lr) * c.tanh(c.log(step + 1))
    rate = lr * c.exp(-c.floor(step / 2) / c.ceil(step / 3)) * c.atan2(phase, 1) / (1 - 0.99**step)
    m = c.where(damped, 0.9 * m, m) + c.sign(grad) * c.minimum(abs(grad), 1)
    peak = c.maximum(peak, grad**2)
    return param - rate * m / c.sqrt(peak), {"m": m, "peak": peak, "phase": phase}


@pytest.fixture(scope="module")
def factory(tmp_path_factory):
    folder, optimc = tmp_path_factory.mktemp("medley"), os.environ["OPTIMC"]
    liboptim.load_pack(medley.compile(folder, "--formats", "f32", optimc=optimc))
    rules = liboptim.jax.load_rules(medley.compile(folder, "--target", "jax", optimc=optimc))
    assert list(rules) == ["medley"]
    return rules["medley"]


@pytest.mark.parametrize("options", [{}, {"damped": False, "floor": 2, "max_grad_norm": 50}])
def test_it_matches_its_native_kernels(factory, options):
    options = {"lr": 0.01} | options
    grads = [arrays(seed, jnp.bfloat16) for seed in range(1, 6)]
    ours = train(factory(**options), arrays(0, jnp.bfloat16), grads)
    assert_matches(*ours, train_natively("medley", arrays(0, jnp.bfloat16), grads, **options))


def test_slots_that_narrow_formats_would_spoil_stay_wide(tmp_path):
    @c.rule
    def anchored(param, grad, anchor=c.state(), m=c.state(), peak=c.state(non_negative=True)):
        m, peak = 0.9 * m + grad, c.maximum(peak, abs(grad))
        return (param + anchor) / 2 - m / peak, {"anchor": param, "m": m, "peak": peak}

    source = anchored.compile(tmp_path, "--target", "jax", optimc=os.environ["OPTIMC"])
    state = liboptim.jax.load_rules(source)["anchored"](state_bits=8).init(jnp.ones(4096))
    dtypes = {name: moment.dtype for name, moment in state.moments.items()}
    assert dtypes == {"anchor": jnp.float32, "m": jnp.bfloat16, "peak": jnp.bfloat16}


def test_its_text_stays_text(factory):
    with pytest.raises(ValueError) as refusal:
        factory(floor=0)
    assert str(refusal.value) == AWKWARD
