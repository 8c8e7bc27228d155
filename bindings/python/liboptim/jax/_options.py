"""A generated rule, and the options that one transformation has for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from liboptim._handle import Handle
from liboptim._library import rules as native_rules
from liboptim._options import ALL_GROUPS, get_option, plain, unpack_betas
from liboptim.jax._formats import resolution
from liboptim.jax._generated import shipped
from liboptim.jax._scalars import evaluate, is_known
from liboptim.jax._state import State

Generated: TypeAlias = Callable[..., list[Any]]

# Those of the native optimizer's options that mean something here.
_LIMITS = ("max_grad_norm", "max_group_norm", "max_grad_value")
_COMMON = (
    *("maximize", *_LIMITS, "skip_nonfinite"),
    *("state_bits", "min_quantized_size", "master_bits", "seed"),
)
_DECAY = "weight_decay"
_OVERSHOOT = float(np.finfo(np.float32).eps)  # How far under 0 a schedule's rounding can end.


class Hyperparameter(NamedTuple):
    default: float | bool
    low: float
    high: float
    includes_low: bool
    includes_high: bool
    description: str

    def admit(self, key: str, given: Any) -> np.float64:
        value = plain({key: given})[key]
        if isinstance(self.default, bool):
            if isinstance(value, int) and value in (0, 1):
                return np.float64(value)
            raise ValueError(f"{key} must be true or false, not {value!r}")
        if type(value) in (int, float) and isinstance(value, int | float):
            if key == "lr" and -_OVERSHOOT < value < 0:
                value = 0
            above = self.low < value or (self.includes_low and value == self.low)
            if above and (value < self.high or (self.includes_high and value == self.high)):
                return np.float64(value)
        opening, closing = "(["[self.includes_low], ")]"[self.includes_high]
        interval = f"{opening}{self.low:g}, {self.high:g}{closing}"
        raise ValueError(f"{key} must be a number in {interval}, not {value!r}")


@dataclass(frozen=True)
class Rule:
    """An entry of a generated module's RULES."""

    name: str
    options: Mapping[str, tuple[Any, ...]]  # The fields of a Hyperparameter.
    moments: Mapping[str, tuple[bool, int]]  # Whether each is non-negative, and its least width.
    carried: Mapping[str, float]  # Its initial value.
    requirements: list[str]
    # Functions of the hyperparameters, with an answer for each moment or requirement.
    uses: Generated
    starts: Generated
    meets: Generated
    prepare: Generated  # Gives the next carried number, and then the scalars of an update.
    updates: Mapping[int, Generated]  # By a bit for each moment in use.

    @property
    def keys(self) -> tuple[str, ...]:
        return (*self.options, *(["mask"] if _DECAY in self.options else []), *_COMMON)


class Prepared(NamedTuple):
    carried: dict[str, Array]  # As it will be after the update.
    scalars: list[Any]


class Options:
    def __init__(self, rule: Rule, given: Mapping[str, Any]) -> None:
        given = unpack_betas(given)
        if unknown := given.keys() - {*rule.keys}:
            known = ", ".join(rule.keys)
            raise ValueError(f"{rule.name} has no option {min(unknown)!r} in JAX; it has {known}")
        for key, value in given.items():
            _require_precision(key, value)
        self.rule = rule
        self.mask = None if "mask" in rule.options else given.get("mask")
        self.common = _admit_common({key: given[key] for key in _COMMON if key in given})
        self._constants: dict[str, np.float64] = {}
        self._schedules: dict[str, Callable[[Array], Any]] = {}
        for key, fields in rule.options.items():
            about = Hyperparameter(*fields)
            value = given.get(key, about.default)
            if callable(value):
                self._schedules[key] = value
                start = value(jnp.zeros((), np.int32))
                _require_precision(key, start)
                if not isinstance(start, jax.core.Tracer):
                    about.admit(key, start)
            elif isinstance(value, jax.core.Tracer):
                self._schedules[key] = optax.constant_schedule(value)
            else:
                self._constants[key] = about.admit(key, value)

        first = self._at(jnp.zeros((), np.int32))
        for met, requirement in zip(evaluate(rule.meets, first), rule.requirements, strict=True):
            if is_known(met) and not met:
                raise ValueError(requirement)
        uses = dict(zip(rule.moments, evaluate(rule.uses, first), strict=True))
        for name, used in uses.items():
            if not is_known(used):
                raise ValueError(
                    f"the option that decides whether {rule.name} has {name} must be a constant"
                )
        self.moments = [name for name, used in uses.items() if used]
        self.update = rule.updates[sum(bool(used) << bit for bit, used in enumerate(uses.values()))]
        if self.mask is not None:
            self._admit_mask(given)

    def _admit_mask(self, given: Mapping[str, Any]) -> None:
        # What inject_hyperparams makes of a function, which it calls with the step count.
        if isinstance(self.mask, bool) and any(isinstance(v, Array) for v in given.values()):
            raise ValueError("mask is no schedule: put it in the static_args of inject_hyperparams")
        # All parameters have the same moments, with the same start, and one carried number.
        rule, one = self.rule, np.float64(1)
        probe = dict.fromkeys(rule.options, one) | {_DECAY: jnp.ones(())}
        carried = evaluate(rule.prepare, probe, one, True, one, one)[0]
        if not is_known(*evaluate(rule.uses, probe), *evaluate(rule.starts, probe), carried):
            raise ValueError(f"{rule.name} takes no mask, since its state depends on {_DECAY}")

    def initial_values(self) -> list[Any]:
        """Of the moments in use."""
        values = evaluate(self.rule.starts, self._at(jnp.zeros((), np.int32)))
        starts = dict(zip(self.rule.moments, values, strict=True))
        return [starts[name] for name in self.moments]

    def prepare(self, state: State, state_bits: int, decays: bool) -> Prepared:
        """For the next update of a parameter with moments of that width."""
        step, before = state.step.astype(float) + 1, next(iter(state.carried.values()), None)
        context = step, state.step == 0, np.float64(resolution(state_bits)), before
        values = self._at(state.step) | ({} if decays else {_DECAY: np.float64(0)})
        after, *scalars = evaluate(self.rule.prepare, values, *context)
        return Prepared({name: jnp.asarray(after, float) for name in state.carried}, scalars)

    def _at(self, step: Array) -> dict[str, Any]:
        """The hyperparameters after that many updates."""
        varying = {key: jnp.asarray(at(step), float) for key, at in self._schedules.items()}
        return self._constants | varying

    def state_bits(self, weight: Array) -> int:
        return (
            32
            if weight.size < self.common["min_quantized_size"]
            else int(self.common["state_bits"])
        )


def _require_precision(key: str, value: Any) -> None:
    """In bf16 a beta of 0.999 is 1, and in f16 an eps of 1e-8 is 0."""
    dtype = getattr(value, "dtype", np.dtype(float))
    if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4:
        raise ValueError(
            f"{key} has been rounded to {dtype}, and needs at least float32: "
            "give optax.inject_hyperparams hyperparam_dtype=jnp.float32"
        )


def _admit_common(given: Mapping[str, Any]) -> dict[str, Any]:
    """The native library checks them, and knows their defaults. They are the same for each rule."""
    for key, value in given.items():
        if isinstance(value, jax.core.Tracer):
            raise ValueError(
                f"{key} must be a constant: put it in the static_args of inject_hyperparams"
            )
    handle = Handle(next(iter(native_rules())), given)
    common = {key: get_option(handle.c, ALL_GROUPS, key) for key in _COMMON}
    if common["state_bits"] not in shipped.MOMENTS:
        raise ValueError(f"state_bits must be 32, 16 or 8 in JAX, not {common['state_bits']}")
    return common
