"""The caller's trees of arrays, flattened and checked."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from liboptim.jax._formats import is_half


def weights_of(params: Any) -> tuple[list[Array], Any]:
    """The leaves, and the tree's structure."""
    return jax.tree.flatten(jax.tree.map_with_path(_weight, params))


def grads_for(params: Any, grads: Any) -> list[Array]:
    return jax.tree.leaves(jax.tree.map_with_path(_grad, params, grads))


def is_partial(params: Any) -> bool:
    """Whether optax.partition or optax.masked has hidden some of them."""

    def is_hidden(node: Any) -> bool:
        return isinstance(node, optax.MaskedNode)

    return any(map(is_hidden, jax.tree.leaves(params, is_leaf=is_hidden)))


def flags_for(params: Any, mask: Any) -> list[bool]:
    """One for each parameter, from a mask as Optax takes it."""
    # A model of some libraries is callable, and so is a tree of bools in its shape.
    if callable(mask) and all(map(callable, jax.tree.leaves(mask))):
        mask = mask(params)
    flags = jax.tree.map_with_path(_flag, mask)
    try:
        return jax.tree.leaves(jax.tree.broadcast(flags, params))
    except ValueError as error:
        raise ValueError(f"mask must be a tree like params, or a prefix of one: {error}") from None


def _flag(path: Any, leaf: Any) -> bool:
    if isinstance(leaf, jax.core.Tracer) or np.shape(leaf) or np.asarray(leaf).dtype != bool:
        raise TypeError(f"mask{jax.tree_util.keystr(path)} must be a constant bool, not {leaf!r}")
    return bool(leaf)


def _weight(path: Any, leaf: Any) -> Array:
    weight = jnp.asarray(leaf)
    if weight.dtype not in (np.float32, np.float64) and not is_half(weight):
        raise TypeError(f"{_name(path)} must have dtype f32, f64, bf16 or f16, not {weight.dtype}")
    return weight


def _grad(path: Any, weight: Any, grad: Any) -> Array:
    shape = jnp.shape(weight)
    if grad is None or jnp.shape(grad) != shape:  # Broadcasting would hide it.
        found = None if grad is None else jnp.shape(grad)
        raise ValueError(f"{_name(path)} needs a gradient of shape {shape}, not {found}")
    if jnp.iscomplexobj(grad):
        raise TypeError(f"{_name(path)} needs a real gradient, not {jnp.result_type(grad)}")
    return jnp.asarray(grad)


def _name(path: Any) -> str:
    return "params" + jax.tree_util.keystr(path)
