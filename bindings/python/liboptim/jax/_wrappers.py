"""Running inside Optax's wrappers."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from liboptim.jax._callers import calls_of
from liboptim.jax._state import states_in

_NOTHING = optax.identity()
_CHAINS = optax.chain(_NOTHING).update, optax.named_chain(("", _NOTHING)).update
_BRANCHES = (
    optax.apply_if_finite(_NOTHING, 0).update,
    optax.conditionally_mask(_NOTHING, bool).update,
    optax.conditionally_transform(_NOTHING, bool).update,
)


class MultiSteps(optax.MultiSteps):  # type: ignore[misc]
    """`optax.MultiSteps`, with its arguments and its state, where a NaN costs only its window."""

    def update(
        self, updates: Any, state: optax.MultiStepsState, params: Any = None, **extra_args: Any
    ) -> tuple[Any, optax.MultiStepsState]:
        updates, state = super().update(updates, state, params, **extra_args)
        # Optax empties the sums by multiplying them by 0, which keeps a NaN.
        sums = jax.tree.map(lambda held: jnp.where(state.mini_step == 0, 0, held), state.acc_grads)
        return updates, state._replace(acc_grads=sums)


def require_windows_to_recover() -> None:
    """For a transformation that skips non-finite gradients."""
    for call in calls_of(optax.MultiSteps.update):
        if not isinstance(call["self"], MultiSteps) and not jax.tree.leaves(
            call["state"].skip_state
        ):
            raise ValueError(
                "optax.MultiSteps keeps an inf or a NaN for ever, so this rule would skip every "
                "later update: use liboptim.jax.MultiSteps, which has the same arguments and state"
            )


def require_last_in_chains() -> None:
    """For 16-bit weights, whose updates are whole units in the last place."""
    for call in calls_of(*_CHAINS):
        links = call["state"].values() if isinstance(call["state"], dict) else call["state"]
        # A masked link, such as optax.freeze, is taken to be for other parameters.
        ours = [
            bool(states_in(link))
            for link in links
            if states_in(link) or not isinstance(link, optax.MaskedState)
        ]
        if any(ours) and not ours[-1]:
            raise ValueError(
                "with 16-bit weights this rule must come last in optax.chain, since its updates "
                "are already rounded: to scale them, change lr"
            )


def in_branch() -> bool:
    """Whether updates need the gradients' dtypes, to match those of a step that is not taken."""
    return bool(calls_of(*_BRANCHES))
