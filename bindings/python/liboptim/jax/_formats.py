"""Applies the generated codecs to arrays of a parameter's shape."""

from math import prod
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from liboptim.jax import _random
from liboptim.jax._generated import shipped

# An array of floats, or else {format: codes, UNITS: one for each block}.
Stored: TypeAlias = Array | dict[str, Array]

UNITS = "units"
_BLOCK: int = shipped.BLOCK
_MASTER_BITS = {np.dtype(np.int16): 32, np.dtype(np.int8): 24}  # By the residual's dtype.


class Rounding(NamedTuple):
    stochastic: bool
    noise: Any


NEAREST = Rounding(False, shipped.NEAREST)


def dithered(key: _random.U64, like: Array) -> Rounding:
    return Rounding(True, _from_blocks(_random.noise(key, _blocks_of(like.shape)), like.shape))


def is_half(weight: Array) -> bool:
    return (weight.dtype.name, 16) in shipped.MASTERS


def is_packed(node: Any) -> bool:
    if not isinstance(node, dict) or len(node) != 2 or UNITS not in node:
        return False
    return any(getattr(leaf, "dtype", None) == "uint8" for leaf in node.values())


def maths_dtype(weight: Array) -> Any:
    return jnp.promote_types(weight.dtype, np.float32)


def resolution(state_bits: int) -> float:
    return float(shipped.MOMENTS[state_bits][0])


def encode_moment(value: Array, state_bits: int, non_negative: bool, rounding: Rounding) -> Stored:
    if state_bits == 32:
        return value
    value = value.astype(np.float32)
    name = shipped.MOMENTS[state_bits][2 if non_negative else 1]
    if state_bits == 16:
        (bits,) = _call(name, "encode", value, *rounding)
        return lax.bitcast_convert_type(bits, jnp.bfloat16)
    blocks = _to_blocks(value)
    noise = _to_blocks(jnp.broadcast_to(rounding.noise, value.shape))
    peak = _call(name, "magnitude", blocks)[0].max(axis=-1, keepdims=True, initial=0)
    codes, units = _call(name, "encode", blocks, peak, rounding.stochastic, noise)
    return {name: _from_blocks(codes, value.shape).astype(np.uint8), UNITS: units[..., 0]}


def decode_moment(stored: Stored) -> Array:
    if not isinstance(stored, dict):
        return stored.astype(maths_dtype(stored))
    (name,) = stored.keys() - {UNITS}
    (blocks,) = _call(name, "decode", _to_blocks(stored[name]), stored[UNITS][..., None])
    return _from_blocks(blocks, stored[name].shape)


def encode_weight(
    value: Array, like: Array, master_bits: int, rounding: Rounding
) -> tuple[Array, Array | None]:
    """The weight, and its residual if it has one."""
    if not is_half(like):
        return value, None
    bits, *residual = _call(
        shipped.MASTERS[like.dtype.name, master_bits], "encode", value, *rounding
    )
    return lax.bitcast_convert_type(bits, like.dtype), next(iter(residual), None)


def decode_weight(weight: Array, residual: Array | None) -> Array:
    if residual is None or not is_half(weight):
        return weight.astype(maths_dtype(weight))
    name = shipped.MASTERS[weight.dtype.name, _MASTER_BITS[residual.dtype]]
    return _call(name, "decode", lax.bitcast_convert_type(weight, np.uint16), residual)[0]


def _call(format_name: str, verb: str, *arguments: Any) -> list[Array]:
    results: list[Array] = getattr(shipped, f"{format_name}_{verb}")(*arguments)
    return results


def _splits_rows(shape: tuple[int, ...]) -> bool:
    return bool(shape) and shape[-1] % _BLOCK == 0


def _blocks_of(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Where rows are whole blocks the other axes stay, and so does any sharding along them."""
    if _splits_rows(shape):
        return (*shape[:-1], shape[-1] // _BLOCK)
    return (-(-prod(shape) // _BLOCK),)


def _to_blocks(array: Array) -> Array:
    padded = (
        array if _splits_rows(array.shape) else jnp.pad(array.ravel(), (0, -array.size % _BLOCK))
    )
    return padded.reshape(*_blocks_of(array.shape), _BLOCK)


def _from_blocks(blocks: Array, shape: tuple[int, ...]) -> Array:
    return (blocks if _splits_rows(shape) else blocks.ravel()[: prod(shape)]).reshape(shape)
