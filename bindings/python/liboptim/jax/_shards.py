"""Whether gradients are whole, or one device's part inside `jax.shard_map`."""

from collections.abc import Hashable, Sequence
from typing import TypeAlias

import jax
from jax import Array, lax

from liboptim._callers import called_from

Axes: TypeAlias = frozenset[Hashable]


def sharded_axes(weight: Array, grad: Array, step: Array) -> Axes:
    """The mesh's axes along which devices hold parts of one parameter, under one optimizer."""
    return (_varying(grad) & _varying(weight)) - _varying(step)


def untyped_axes() -> tuple[Hashable, ...]:
    """Those of a shard_map with check_vma=False, where shards cannot be told from replicas."""
    mesh = jax.sharding.get_abstract_mesh()
    if called_from(jax.pmap):  # Which has replicas, and no types.
        return ()
    return tuple(
        a for a in mesh.manual_axes if mesh.shape[a] > 1 and not _varying(lax.axis_index(a))
    )


def require_whole_norm(grads: Sequence[Array], joined: Sequence[Axes]) -> None:
    """Refuses if devices have other gradients along an axis that the norm is not joined on."""
    mesh = jax.sharding.get_abstract_mesh()
    for grad, axes in zip(grads, joined, strict=True):
        if apart := [axis for axis in _varying(grad) - axes if mesh.shape[axis] > 1]:
            raise ValueError(
                f"max_grad_norm would be one device's: gradients differ along {apart[0]!r}, but "
                "are not shards of one optimizer's parameters. Average them with lax.pmean, "
                "or use max_group_norm to clip on each device"
            )


def _varying(array: Array) -> Axes:
    return frozenset(jax.typeof(array).manual_axis_type.varying)
