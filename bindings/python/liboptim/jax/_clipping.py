"""The measure pass: the gradients' norm, and the factors that the update reads them with."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from liboptim.jax._formats import maths_dtype
from liboptim.jax._generated import shipped
from liboptim.jax._shards import Axes, untyped_axes

_SHRINK = 2.0**-80  # Brings the squares of the largest f32 into range, with room for their sum.
_FAINT = 2.0**-60  # A sum under this may have lost squares that are too small for an f32.


class Measurement(NamedTuple):
    # The gradient is multiplied by both factors, whose product can be too small for an f32.
    coarse: Any
    fine: Any
    limit: float
    norm: Any = np.nan
    skips: Array | None = None  # None if no option called for the pass.


def measure(
    grads: Sequence[Array], sharded: Sequence[Axes], options: Mapping[str, Any]
) -> Measurement:
    sign = -1.0 if options["maximize"] else 1.0
    limits = [options[name] for name in ("max_group_norm", "max_grad_norm", "max_grad_value")]
    *max_norms, max_value = (np.inf if limit is None else limit for limit in limits)
    reading = Measurement(1.0, sign, max_value)
    if limits == [None] * 3 and not options["skip_nonfinite"]:
        return reading
    untyped = untyped_axes()
    if untyped and min(max_norms) < np.inf:
        raise ValueError(
            "max_grad_norm and max_group_norm cannot tell shards from replicas in a shard_map with "
            "check_vma=False: turn that on, or update outside it, or use "
            "optax.clip_by_global_norm if each device has the whole gradients"
        )

    # All three sums come from one pass. The barrier keeps XLA from squaring a factor first.
    factors = (1.0, *lax.optimization_barrier((_SHRINK, 1 / _SHRINK)))
    plain, shrunk, grown = (_sum_squares(grads, sharded, factor) for factor in factors)
    out_of_range = [~jnp.isfinite(plain), plain < _FAINT]
    scale = jnp.select(out_of_range, factors[1:], 1.0)
    scaled_norm = jnp.sqrt(jnp.select(out_of_range, [shrunk, grown], plain))
    fine, skips = shipped.decide(scaled_norm, 1 / scale, *max_norms)
    reading = reading._replace(norm=scaled_norm / scale, skips=skips)
    if untyped:  # Shards and replicas alike skip together, but their norms join differently.
        reading = reading._replace(norm=np.nan, skips=lax.psum(jnp.int32(skips), untyped) > 0)
    if min(max_norms) == np.inf:  # Shrinking and growing again would lose the smallest elements.
        return reading
    return reading._replace(coarse=scale, fine=sign * fine)


def _sum_squares(grads: Sequence[Array], sharded: Sequence[Axes], factor: Any) -> Any:
    sums: dict[Axes, Any] = {}
    for grad, axes in zip(grads, sharded, strict=True):
        squares = jnp.square(grad.astype(maths_dtype(grad)) * factor)
        sums[axes] = sums.get(axes, 0) + jnp.sum(squares)
    return sum(lax.psum(part, tuple(sorted(axes, key=str))) for axes, part in sums.items())
