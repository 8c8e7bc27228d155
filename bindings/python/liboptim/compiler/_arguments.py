"""What each argument of a rule's function is, which its place, name or default says."""

import inspect
import numbers
from dataclasses import dataclass, field
from typing import Any

from liboptim.compiler._syntax import BOOL, REAL, Attributes
from liboptim.compiler._values import TraceError

# Arguments that the library fills in, and their types.
_CONTEXT = {"step": REAL, "first_update": BOOL, "state_resolution": REAL}


@dataclass(frozen=True)
class Role:
    kind: str  # As the dialect names it.
    details: Attributes = field(default_factory=dict)
    type: str = REAL

    @property
    def persists(self) -> bool:
        return self.kind in ("state", "carry")

    def attributes(self, name: str) -> Attributes:
        named = self.persists or self.kind in ("hyper", "flag")
        return {self.kind: name if named else None, **self.details}


# These return Any, so that the argument may be annotated as the Value that it will be.


def state(*, non_negative: bool = False, exact: bool = False, initial: float | str = 0) -> Any:
    """A tensor of state, which starts at a number or at the hyperparameter of that name.

    Say `non_negative` of a second moment, which can then divide at 8 and 4 bits. An `exact` slot
    keeps full width, whatever `state_bits` is.
    """
    start = {"initial": initial if isinstance(initial, str) else float(initial)} if initial else {}
    said = {"non_negative": non_negative, "exact": exact}
    return Role("state", {**start, **{key: None for key, holds in said.items() if holds}})


def carry(initial: float = 0) -> Any:
    """One number for each parameter that lasts between steps, as NAdam's product does."""
    return Role("carry", {"initial": float(initial)})


def number(
    default: float,
    doc: str = "",
    *,
    min: float | None = None,
    above: float | None = None,
    max: float | None = None,
    below: float | None = None,
) -> Any:
    """A hyperparameter. `min` and `max` are allowed values; `above` and `below` are not."""
    given = {"default": default, "min": min, "above": above, "max": max, "below": below}
    details = {key: float(value) for key, value in given.items() if value is not None}
    return Role("hyper", {**details, **({"doc": doc} if doc else {})})


def flag(default: bool = False, doc: str = "") -> Any:
    """An option that is true or false."""
    return Role("flag", {"default": bool(default), **({"doc": doc} if doc else {})}, BOOL)


def role_of(place: int, argument: inspect.Parameter) -> Role:
    name, default = argument.name, argument.default
    if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
        raise TraceError(f"a rule must name each of its arguments, and cannot take {argument}")
    if place < 2:
        if default is not argument.empty:
            raise TraceError(f"a rule takes the parameter and the gradient first, not {name}")
        return Role(("param", "grad")[place])
    if default is argument.empty and name in _CONTEXT:
        return Role(name, type=_CONTEXT[name])
    if isinstance(default, bool):
        default = flag(default)
    elif isinstance(default, numbers.Real):
        default = number(float(default))
    if not isinstance(default, Role):
        raise TraceError(
            f"argument {name} needs a default that says what it is: a number, a bool, state(), "
            f"carry(), number() or flag(). Only {', '.join(_CONTEXT)} take none"
        )
    return default
