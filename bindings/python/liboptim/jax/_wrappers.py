"""Running inside Optax's wrappers."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from liboptim._callers import calls_of
from liboptim.jax._formats import is_half

_NOTHING = optax.identity()
_CHAINS = optax.chain(_NOTHING).update, optax.named_chain(("", _NOTHING)).update
_IF_FINITE = optax.apply_if_finite(_NOTHING, 0).update
_BRANCHES = (
    _IF_FINITE,
    optax.conditionally_mask(_NOTHING, bool).update,
    optax.conditionally_transform(_NOTHING, bool).update,
)
_MASKED = optax.masked(_NOTHING, True).update
_ADAPTER = optax.with_extra_args_support(_NOTHING).update
_EXACT = _NOTHING.update.__code__, optax.set_to_zero().update.__code__
# What optax.skip_not_finite and optax.skip_large_updates report. Both skip any inf or NaN.
_SKIP_REPORTS = {"should_skip", "num_not_finite"}, {"should_skip", "norm_squared"}


class MultiSteps(optax.MultiSteps):  # type: ignore[misc]
    """`optax.MultiSteps`, with its arguments and its state, where a NaN costs only its window."""

    def update(
        self, updates: Any, state: optax.MultiStepsState, params: Any = None, **extra_args: Any
    ) -> tuple[Any, optax.MultiStepsState]:
        updates, state = super().update(updates, state, params, **extra_args)
        # Optax empties the sums by multiplying them by 0, which keeps a NaN.
        sums = jax.tree.map(lambda held: jnp.where(state.mini_step == 0, 0, held), state.acc_grads)
        return updates, state._replace(acc_grads=sums)


def require_recovery(params: Any) -> None:
    """For a transformation that skips non-finite gradients: nothing before it may keep them."""
    for call in reversed(calls_of(_IF_FINITE, optax.MultiSteps.update, *_CHAINS)):
        if isinstance(call["state"], optax.ApplyIfFiniteState):
            return
        if isinstance(call["state"], optax.MultiStepsState):
            if _drops_nonfinite(call["should_skip_update"], call["skip_state"]):
                return
            if not isinstance(call["self"], MultiSteps):
                raise ValueError(
                    "optax.MultiSteps keeps an inf or a NaN for ever, so this rule would skip "
                    "every later update: use liboptim.jax.MultiSteps, which has the same arguments "
                    "and state"
                )
        elif _holds_copy(call["new_state"], _within(call["updates"], _leaves(params))):
            raise ValueError(
                "an earlier link of optax.chain, such as apply_every, trace or ema, can keep an "
                "inf or a NaN for ever, so this rule would skip every later update: accumulate "
                "with liboptim.jax.MultiSteps, or put the chain inside optax.apply_if_finite"
            )


def require_last_in_chains(params: Any) -> None:
    """For 16-bit weights, whose updates are whole units in the last place."""
    halves = {path: leaf for path, leaf in _leaves(params).items() if is_half(jnp.asarray(leaf))}
    for call in calls_of(*_CHAINS):
        links = call.get("update_fns") or [link.update for _, link in call["transforms"]]
        ours = _within(call["updates"], halves)
        for link in links[len(call["new_state"]) + 1 :]:
            if ours.keys() & _leaves(_changed_by(link, call["updates"])):
                raise ValueError(
                    "with 16-bit weights this rule must come last in optax.chain, but for "
                    "optax.freeze and links masked to other parameters, since its updates are "
                    "already rounded: scale them with lr, and decay with weight_decay and mask"
                )


def in_branch() -> bool:
    """Whether updates need the gradients' dtypes, to match those of a step that is not taken."""
    return bool(calls_of(*_BRANCHES))


def _drops_nonfinite(decision: Any, report: Any) -> bool:
    """Whether the decision is one of Optax's own. That of any other function is a traced value."""
    known = isinstance(report, dict) and report.keys() in _SKIP_REPORTS
    return known and report["should_skip"] is decision


def _leaves(tree: Any) -> dict[Any, Any]:
    return dict(jax.tree.leaves_with_path(tree))


def _within(tree: Any, ours: dict[Any, Any]) -> dict[Any, Any]:
    """A chain's leaves that reach the rule: all of them, if a wrapper has rearranged the tree."""
    leaves = _leaves(tree)
    return ours if ours.keys() <= leaves.keys() else leaves


def _holds_copy(state: Any, leaves: dict[Any, Any]) -> bool:
    """Whether it has floats for one of these parameters, as a sum of gradients does."""
    return any(
        path[start:] in leaves and jnp.shape(held) == jnp.shape(leaves[path[start:]])
        for path, held in _leaves(state).items()
        if jnp.issubdtype(getattr(held, "dtype", bool), jnp.floating)
        for start in range(len(path) + 1)
    )


def _changed_by(link: Callable[..., Any], updates: Any) -> Any:
    """The part of the tree that a link's update function may do more to than pass on or zero."""
    code = getattr(link, "__code__", None)
    if code is _ADAPTER.__code__:
        return _changed_by(inspect.getclosurevars(link).nonlocals["tx"].update, updates)
    if code is _MASKED.__code__:
        given = inspect.getclosurevars(link).nonlocals
        shown = optax.masked(_NOTHING._replace(init=lambda tree: tree), given["mask"]).init(updates)
        return _changed_by(given["inner"].update, shown.inner_state)
    return None if code in _EXACT else updates
