"""The maths of a rule's per-step scalars.

The native kernels have f64 for them, and JAX only f32. So whatever is known while tracing stays in
NumPy's f64, and powers of such numbers go through their logarithms, which f32 holds well.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def is_known(*values: Any) -> bool:
    return not any(isinstance(value, jax.Array) for value in values)


class _Maths:
    """NumPy's function of each name for known arguments, and JAX's for any others."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *values: getattr(np if is_known(*values) else jnp, name)(*values)

    def pow(self, base: Any, exponent: Any) -> Any:
        if is_known(base) and base > 0 and not is_known(exponent):
            return jnp.exp(exponent * np.log(base))
        return self.power(base, exponent)

    def one_minus_pow(self, base: Any, exponent: Any) -> Any:
        close = -self.expm1(exponent * self.log(base))
        return self.where(base > 0, close, 1 - self.power(base, exponent))


def evaluate(function: Callable[..., list[Any]], *arguments: Any) -> list[Any]:
    """Calls a generated function, which computes both sides of each choice."""
    with np.errstate(all="ignore"):
        return function(_Maths(), *arguments)
