"""A rule as an Optax transformation."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from liboptim.jax import _formats, _random
from liboptim.jax._clipping import Measurement, measure
from liboptim.jax._options import Options
from liboptim.jax._state import State
from liboptim.jax._trees import grads_for, weights_of


class _Parameter(NamedTuple):
    """All that is stored for one."""

    weight: Array
    residual: Array | None
    moments: dict[str, _formats.Stored]


class Transformation:
    def __init__(self, options: Options) -> None:
        self._options = options

    def init(self, params: Any) -> State:
        weights, tree = weights_of(params)
        starts = self._options.initial_values()

        def start(weight: Array) -> _Parameter:
            master = _formats.decode_weight(weight, None)
            moments = [jnp.full_like(master, value) for value in starts]
            return self._encode(weight, master, moments, _formats.NEAREST)

        carried = self._options.rule.carried
        return State(
            step=jnp.zeros((), np.int32),
            carried={name: jnp.asarray(value, float) for name, value in carried.items()},
            **self._gather(tree, [start(weight) for weight in weights]),
            grad_norm=jnp.asarray(np.nan, float),
            skipped=jnp.asarray(False),
        )

    def update(self, updates: Any, state: State, params: Any = None) -> tuple[Any, State]:
        if params is None:
            raise ValueError("this rule needs the parameters: call update(grads, state, params)")
        weights, tree = weights_of(params)
        grads = grads_for(params, updates)
        measured = measure(grads, self._options.common)
        step = optax.safe_increment(state.step)
        widths = [self._options.state_bits(weight) for weight in weights]
        prepared = {bits: self._options.prepare(state, bits) for bits in sorted({32, *widths})}

        roundings = self._roundings(weights, step)
        old = self._scatter(tree, weights, state)
        new = [
            self._update_one(parameter, grad, measured, prepared[bits].scalars, rounding)
            for parameter, grad, bits, rounding in zip(old, grads, widths, roundings, strict=True)
        ]
        carried = prepared[32].carried
        if measured.finite is not None:
            choices = (new, step, carried), (old, state.step, state.carried)
            new, step, carried = jax.tree.map(partial(jnp.where, measured.finite), *choices)

        changes = [_change(weight, each.weight) for weight, each in zip(weights, new, strict=True)]
        return tree.unflatten(changes), State(
            step=step,
            carried=carried,
            **self._gather(tree, new),
            grad_norm=jnp.asarray(measured.norm, float),
            skipped=jnp.asarray(False) if measured.finite is None else ~measured.finite,
        )

    def _roundings(self, weights: list[Array], step: Array) -> list[_formats.Rounding]:
        """Random bits for each weight that has anything to round."""
        narrow = [_formats.is_half(w) or self._options.state_bits(w) < 32 for w in weights]
        keys = _random.keys(self._options.common["seed"], len(weights), step) if any(narrow) else []
        return [
            _formats.dithered(keys[number], weight) if narrow[number] else _formats.NEAREST
            for number, weight in enumerate(weights)
        ]

    def _update_one(
        self,
        old: _Parameter,
        grad: Array,
        measured: Measurement,
        scalars: list[Any],
        rounding: _formats.Rounding,
    ) -> _Parameter:
        wide = partial(jnp.asarray, dtype=_formats.maths_dtype(old.weight))
        master = _formats.decode_weight(old.weight, old.residual)
        moments = map(_formats.decode_moment, old.moments.values())
        reading = measured.coarse, measured.fine, measured.limit
        results = self._options.update(*map(wide, (grad, master, *moments, *reading, *scalars)))
        # A result that depends on no element is a scalar.
        master, *updated = (jnp.broadcast_to(wide(each), master.shape) for each in results)
        return self._encode(old.weight, master, updated, rounding)

    def _encode(
        self, like: Array, master: Array, moments: list[Array], rounding: _formats.Rounding
    ) -> _Parameter:
        options = self._options
        bits, non_negative = options.state_bits(like), options.rule.moments
        stored = {
            name: _formats.encode_moment(value, bits, non_negative[name], rounding)
            for name, value in zip(options.moments, moments, strict=True)
        }
        master_bits = options.common["master_bits"]
        return _Parameter(*_formats.encode_weight(master, like, master_bits, rounding), stored)

    def _scatter(self, tree: Any, weights: list[Array], state: State) -> list[_Parameter]:
        residuals = tree.flatten_up_to(state.residuals)
        moments = {name: tree.flatten_up_to(state.moments[name]) for name in self._options.moments}
        return [
            _Parameter(weight, residuals[i], {name: held[i] for name, held in moments.items()})
            for i, weight in enumerate(weights)
        ]

    def _gather(self, tree: Any, parameters: list[_Parameter]) -> dict[str, Any]:
        """The reverse: those of State's fields that hold trees."""
        moments = {
            name: tree.unflatten([each.moments[name] for each in parameters])
            for name in self._options.moments
        }
        residuals = tree.unflatten([each.residual for each in parameters])
        return {"moments": moments, "residuals": residuals}


def _change(old: Array, new: Array) -> Array:
    """What optax.apply_updates must add. In f32, it leads a 16-bit weight exactly to `new`."""
    dtype = _formats.maths_dtype(old)
    return jnp.where(new == old, 0, new.astype(dtype) - old.astype(dtype))
