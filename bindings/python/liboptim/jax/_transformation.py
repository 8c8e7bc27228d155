"""A rule as an Optax transformation."""

from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from liboptim.jax import _formats, _random
from liboptim.jax._clipping import measure
from liboptim.jax._options import Options
from liboptim.jax._scalars import evaluate
from liboptim.jax._state import State
from liboptim.jax._trees import grads_for, weights_of


class Transformation:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._rule = options.rule

    def init(self, params: Any) -> State:
        weights, tree = weights_of(params)
        step = jnp.zeros((), np.int32)
        starts = dict(
            zip(
                self._rule.moments, evaluate(self._rule.starts, self._options.at(step)), strict=True
            )
        )

        def start(weight: Array) -> list[Any]:
            master = _formats.decode_weight(weight, None)
            moments = [jnp.full_like(master, starts[name]) for name in self._options.moments]
            _, residual, *stored = self._encode(weight, master, moments, _formats.NEAREST)
            return [residual, *stored]

        carried = {name: jnp.asarray(value, float) for name, value in self._rule.carried.items()}
        residuals, moments = self._gather(tree, [start(weight) for weight in weights])
        return State(
            step, carried, moments, residuals, jnp.asarray(np.nan, float), jnp.asarray(False)
        )

    def update(self, updates: Any, state: State, params: Any = None) -> tuple[Any, State]:
        if params is None:
            raise ValueError(
                "liboptim's transformations need the parameters: update(grads, state, params)"
            )
        weights, tree = weights_of(params)
        grads = grads_for(params, updates)
        held = [
            tree.flatten_up_to(slot)
            for slot in (state.residuals, *(state.moments[name] for name in self._options.moments))
        ]
        measured = measure(grads, self._options.common)
        step = optax.safe_increment(state.step)

        def keep_if_skipped(new: Any, old: Any) -> Any:
            finite = measured.finite
            return new if finite is None else jax.tree.map(partial(jnp.where, finite), new, old)

        @cache
        def prepared(state_bits: int) -> list[Any]:
            context = (
                step.astype(float),
                state.step == 0,
                np.float64(_formats.resolution(state_bits)),
            )
            before = next(iter(state.carried.values()), None)
            return evaluate(self._rule.prepare, self._options.at(state.step), *context, before)

        changes, slots = [], []
        keys = self._keys(weights, step)
        for weight, grad, key, *old in zip(weights, grads, keys, *held, strict=True):
            scalars = [
                measured.coarse,
                measured.fine,
                measured.limit,
                *prepared(self._options.state_bits(weight))[1:],
            ]
            new = self._update_one(weight, grad, old, scalars, key)
            stepped, *kept = keep_if_skipped(new, [weight, *old])
            changes.append(_change(weight, stepped))
            slots.append(kept)

        carried = {name: jnp.asarray(prepared(32)[0], float) for name in state.carried}
        step, carried = keep_if_skipped((step, carried), (state.step, state.carried))
        residuals, moments = self._gather(tree, slots)
        skipped = jnp.asarray(False) if measured.finite is None else ~measured.finite
        return tree.unflatten(changes), State(
            step, carried, moments, residuals, jnp.asarray(measured.norm, float), skipped
        )

    def _keys(self, weights: list[Array], step: Array) -> list[_random.U64 | None]:
        """None for a weight that has nothing to round."""
        rounds = [_formats.is_half(w) or self._options.state_bits(w) < 32 for w in weights]
        if not any(rounds):
            return [None] * len(weights)
        keys = _random.keys(self._options.common["seed"], len(weights), step)
        return [key if needed else None for key, needed in zip(keys, rounds, strict=True)]

    def _update_one(
        self,
        weight: Array,
        grad: Array,
        slots: list[Any],
        scalars: list[Any],
        key: _random.U64 | None,
    ) -> list[Any]:
        residual, *stored = slots
        values = [
            grad,
            _formats.decode_weight(weight, residual),
            *map(_formats.decode_moment, stored),
        ]
        dtype = _formats.maths_dtype(weight)
        results = self._options.update(*(jnp.asarray(each, dtype) for each in (*values, *scalars)))
        # A result that depends on no element is a scalar.
        master, *moments = (
            jnp.broadcast_to(jnp.asarray(each, dtype), weight.shape) for each in results
        )
        rounding = _formats.NEAREST if key is None else _formats.dithered(key, weight.shape)
        return self._encode(weight, master, moments, rounding)

    def _encode(
        self, weight: Array, master: Array, moments: list[Array], rounding: _formats.Rounding
    ) -> list[Any]:
        """The weight, its residual, and the moments, as they are stored."""
        bits = self._options.state_bits(weight)
        return [
            *_formats.encode_weight(master, weight, self._options.common["master_bits"], rounding),
            *(
                _formats.encode_moment(value, bits, self._rule.moments[name], rounding)
                for name, value in zip(self._options.moments, moments, strict=True)
            ),
        ]

    def _gather(self, tree: Any, slots: list[list[Any]]) -> tuple[Any, dict[str, Any]]:
        """From each weight's residual and moments, a tree of the residuals and of each moment."""
        columns = range(1 + len(self._options.moments))
        residuals, *moments = (tree.unflatten([each[i] for each in slots]) for i in columns)
        return residuals, dict(zip(self._options.moments, moments, strict=True))


def _change(old: Array, new: Array) -> Array:
    """What optax.apply_updates must add. In f32, it leads a 16-bit weight exactly to `new`."""
    dtype = _formats.maths_dtype(old)
    return jnp.where(new == old, 0, new.astype(dtype) - old.astype(dtype))
