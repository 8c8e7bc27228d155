"""The floor under epsilon, which the generated rules bring with them."""

import jax
import numpy as np
import pytest

import liboptim.jax

RULES = ["adam", "adamax", "nadam", "radam", "rmsprop", "adagrad", "adadelta"]


def first_update(rule, gradients, dtype, **options):
    optimizer = getattr(liboptim.jax, rule)(lr=1.0, **options)
    params = np.zeros(len(gradients), dtype)
    return jax.jit(optimizer.update)(np.array(gradients, dtype), optimizer.init(params), params)[0]


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("rule", RULES)
def test_a_square_that_underflows_makes_no_step_longer(rule, x64):
    with jax.enable_x64(x64):
        for eps in (0.0, 1e-30):
            usual, zero, *tiny = np.abs(first_update(rule, [1, 0, 1e-18, 1e-25], "f4", eps=eps))
            assert zero == 0 and max(tiny) <= 1.001 * usual


def test_f64_has_a_floor_of_its_own():
    with jax.enable_x64(True):
        np.testing.assert_allclose(first_update("adam", [1e-100, 0], "f8", eps=0.0), [-1, 0])
