"""Whether gradients are whole, or one device's part inside `jax.shard_map`."""

from collections.abc import Hashable, Sequence
from typing import TypeAlias

import jax
from jax import Array, lax

from liboptim.jax._callers import called_from

Axes: TypeAlias = frozenset[Hashable]


def sharded_axes(weight: Array, grad: Array, step: Array) -> Axes:
    """The mesh's axes along which devices hold parts of one parameter, under one optimizer."""
    return (_varying(grad) & _varying(weight)) - _varying(step)


def require_whole_norm(grads: Sequence[Array], joined: Sequence[Axes]) -> None:
    """Refuses if devices may have other gradients along an axis that the norm is not joined on."""
    mesh = jax.sharding.get_abstract_mesh()
    for axis in mesh.manual_axes:
        if mesh.shape[axis] == 1:
            continue
        if _varying(lax.axis_index(axis)):
            if any(axis in _varying(g) - axes for g, axes in zip(grads, joined, strict=True)):
                raise ValueError(
                    f"max_grad_norm would be one device's: gradients differ along {axis!r}, but "
                    "are not shards of one optimizer's parameters. Average them with lax.pmean, "
                    "or use max_group_norm to clip on each device"
                )
        elif not called_from(jax.pmap):  # Which has replicas, and no types.
            raise ValueError(
                "max_grad_norm cannot tell shards from replicas in a shard_map with "
                "check_vma=False: turn that on, or update outside it, or use max_group_norm if "
                "each device has the whole gradients"
            )


def _varying(array: Array) -> Axes:
    return frozenset(jax.typeof(array).manual_axis_type.varying)
