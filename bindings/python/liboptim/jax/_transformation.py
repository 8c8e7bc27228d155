"""A rule as an Optax transformation."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from liboptim.jax import _formats, _hosts, _random, _shards, _wrappers
from liboptim.jax._clipping import Measurement, measure
from liboptim.jax._options import Options
from liboptim.jax._state import State
from liboptim.jax._trees import flags_for, grads_for, is_partial, weights_of

_PLAIN = (32, True)  # The width of a parameter's moments, and whether it decays.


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
        state = State(
            step=jnp.zeros((), np.int32),
            carried={name: jnp.asarray(value, float) for name, value in carried.items()},
            **self._gather(tree, [start(weight) for weight in weights]),
            grad_norm=jnp.asarray(np.nan, float),
            skipped=jnp.asarray(False),
        )
        return _hosts.for_nnx(state) if weights else _hosts.for_tree_map_params(state)

    def update(self, updates: Any, state: State, params: Any = None) -> tuple[Any, State]:
        if params is None:
            raise ValueError("this rule needs the parameters: call update(grads, state, params)")
        weights, tree = weights_of(params)
        grads = grads_for(params, updates)
        if any(map(_formats.is_half, weights)):
            _wrappers.require_last_in_chains(params)
        measured = self._measure(params, weights, grads, state.step)
        step = optax.safe_increment(state.step)
        decays = flags_for(params, True if self._options.mask is None else self._options.mask)
        kinds = list(zip(map(self._options.state_bits, weights), decays, strict=True))
        prepared = {kind: self._options.prepare(state, *kind) for kind in sorted({_PLAIN, *kinds})}

        roundings = self._roundings(weights, step)
        old = self._scatter(tree, weights, state)
        new = [
            self._update_one(parameter, grad, measured, prepared[kind].scalars, rounding)
            for parameter, grad, kind, rounding in zip(old, grads, kinds, roundings, strict=True)
        ]
        carried = prepared[_PLAIN].carried
        if measured.skips is not None:
            choices = (old, state.step, state.carried), (new, step, carried)
            new, step, carried = jax.tree.map(partial(jnp.where, measured.skips), *choices)

        changes = [_change(weight, each.weight) for weight, each in zip(weights, new, strict=True)]
        if _wrappers.in_branch():
            changes = list(map(_narrow, changes, weights, grads))
        return tree.unflatten(changes), State(
            step=step,
            carried=carried,
            **self._gather(tree, new),
            grad_norm=jnp.asarray(measured.norm, float),
            skipped=jnp.asarray(False) if measured.skips is None else measured.skips,
        )

    def _measure(
        self, params: Any, weights: list[Array], grads: list[Array], step: Array
    ) -> Measurement:
        sharded = list(map(partial(_shards.sharded_axes, step=step), weights, grads))
        if self._options.common["max_grad_norm"] is not None:
            if is_partial(params):
                raise ValueError(
                    "max_grad_norm would be one group's under optax.partition or optax.masked. "
                    "Use one transformation with mask= for decay, or optax.clip_by_global_norm "
                    "before the groups, or max_group_norm to clip this group by its own norm"
                )
            _shards.require_whole_norm(grads, sharded)
        measured = measure(grads, sharded, self._options.common)
        if measured.skips is not None:
            _wrappers.require_recovery(params)
        return measured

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
        stored = {}
        for name, value in zip(options.moments, moments, strict=True):
            non_negative, min_bits = options.rule.moments[name]
            bits = max(options.state_bits(like), min_bits)
            stored[name] = _formats.encode_moment(value, bits, non_negative, rounding)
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


def _narrow(change: Array, weight: Array, grad: Array) -> Array:
    """Exact unless the weight more than doubles or halves. Then it rounds the change alone."""
    return change.astype(grad.dtype) if grad.dtype == weight.dtype else change
