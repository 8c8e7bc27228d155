"""The measure pass: the gradients' norm, and the factors that the update reads them with."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from liboptim.jax._formats import maths_dtype
from liboptim.jax._shards import Axes

_SHRINK = 2.0**-80  # Brings the squares of the largest f32 into range, with room for their sum.
_FAINT = 2.0**-60  # A sum under this may have lost squares that are too small for an f32.


class Measurement(NamedTuple):
    # The gradient is multiplied by both factors, whose product can be too small for an f32.
    coarse: Any
    fine: Any
    limit: float
    norm: Any = np.nan
    finite: Array | None = None  # None if no option called for the pass.


def measure(
    grads: Sequence[Array], sharded: Sequence[Axes], options: Mapping[str, Any]
) -> Measurement:
    sign = -1.0 if options["maximize"] else 1.0
    norms = options["max_group_norm"], options["max_grad_norm"]  # Both are of these gradients.
    max_norm = min((norm for norm in norms if norm is not None), default=None)
    max_value = options["max_grad_value"]
    reading = Measurement(1.0, sign, np.inf if max_value is None else max_value)
    if max_norm is None and max_value is None and not options["skip_nonfinite"]:
        return reading

    # All three sums come from one pass. The barrier keeps XLA from squaring a factor first.
    factors = (1.0, *lax.optimization_barrier((_SHRINK, 1 / _SHRINK)))
    plain, shrunk, grown = (_sum_squares(grads, sharded, factor) for factor in factors)
    out_of_range = [~jnp.isfinite(plain), plain < _FAINT]
    scale = jnp.select(out_of_range, factors[1:], 1.0)
    scaled_norm = jnp.sqrt(jnp.select(out_of_range, [shrunk, grown], plain))
    reading = reading._replace(norm=scaled_norm / scale, finite=jnp.isfinite(scaled_norm))
    if max_norm is None:
        return reading
    clip = jnp.minimum(1 / scale, max_norm / (scaled_norm + 1e-6 * scale))
    return reading._replace(coarse=scale, fine=sign * clip)


def _sum_squares(grads: Sequence[Array], sharded: Sequence[Axes], factor: Any) -> Any:
    sums: dict[Axes, Any] = {}
    for grad, axes in zip(grads, sharded, strict=True):
        squares = jnp.square(grad.astype(maths_dtype(grad)) * factor)
        sums[axes] = sums.get(axes, 0) + jnp.sum(squares)
    return sum(lax.psum(part, tuple(sorted(axes, key=str))) for axes, part in sums.items())
