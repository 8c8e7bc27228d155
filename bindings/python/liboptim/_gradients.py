"""Norms, clipping and compression, without an optimizer."""

import math
import operator
from collections.abc import Iterable, Mapping

import numpy as np

from liboptim import _native as native
from liboptim._arrays import ENCODED_DTYPES, Encoded, dtype_code, listed, view
from liboptim._types import Array


def norm(arrays: Mapping[str, Array] | Iterable[Array]) -> float:
    """The L2 norm of all the arrays together; inf or NaN if they hold one."""
    tensors = _views(arrays, writable=False)
    return float(native.optim_norm(tensors, tensors.size()))


def clip(
    arrays: Mapping[str, Array] | Iterable[Array],
    max_norm: float | None = None,
    max_value: float | None = None,
) -> float:
    """Clips in place, by norm and then by value, and returns the norm before.

    If that is not finite, nothing is written.
    """
    tensors = _views(arrays, writable=True)
    limits = [math.inf if limit is None else float(limit) for limit in (max_norm, max_value)]
    return float(native.optim_clip(tensors, tensors.size(), *limits))


def encoded_size(dtype: str, elements: int) -> int:
    """The bytes that `encode` makes of so many elements."""
    code = dtype_code(dtype, ENCODED_DTYPES)
    return int(native.optim_encoded_size(code, operator.index(elements)))


def encode(
    values: Array, dtype: str, error: Array | None = None, out: Array | None = None
) -> Encoded:
    """Compresses to "float16", "bfloat16", or "q2" to "q8", into the bytes `out` if given.

    `error` is a float32 array, at first zero, that carries what rounding lost into the next call.
    """
    source = view(values, "values")
    shape = source.shape(0)
    if out is None:
        out = np.empty(encoded_size(dtype, math.prod(shape)), np.uint8)
    encoded = Encoded(out, dtype, shape)
    feedback = None if error is None else view(error, "error", writable=True)
    native.optim_encode(source, view(encoded, "out", writable=True), feedback)
    return encoded


def decode(encoded: Encoded, out: Array | None = None) -> Array:
    """Expands into `out`, or into a new float32 array."""
    source = view(encoded, "encoded")
    if out is None:
        out = np.empty(source.shape(0), np.float32)
    native.optim_decode(source, view(out, "out", writable=True))
    return out


def _views(arrays: Mapping[str, Array] | Iterable[Array], *, writable: bool) -> native.Tensors:
    if isinstance(arrays, Mapping):
        return native.Tensors(list(arrays.values()), writable, "array", list(arrays))
    items = listed(arrays, "arrays")
    return native.Tensors(items, writable, "array", range(len(items)))
