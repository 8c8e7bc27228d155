"""The calls that take in gradients or update, which leave the state as it was unless they do."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias, TypeVar

import torch
from torch import Tensor

from liboptim import _native as native
from liboptim._arrays import Encoded
from liboptim._handle import Handle
from liboptim._options import ALL_GROUPS, get_option
from liboptim._types import StepResult
from liboptim.torch import _state
from liboptim.torch._backward import Evictor
from liboptim.torch._custody import State
from liboptim.torch._mirror import Group, Mirror
from liboptim.torch._ranks import Ranks

Grads: TypeAlias = Mapping[Tensor, Tensor | Encoded | None]
# Gives the gradients of these parameters, or None for a flush.
Viewer: TypeAlias = Callable[[list[Tensor]], native.Tensors | None]
_T = TypeVar("_T")


class Call(NamedTuple):
    """All that one call needs, with the state bound.

    Converting a slot loses bits, and keeping the old one would double the state. So while any is
    `outdated`, a step is taken in halves, and converts in between if it is sure to update. It is
    also taken in halves if `ranks` have to combine their norms.
    """

    handle: Handle
    groups: Sequence[Group]
    params: native.Tensors
    grads: native.Tensors | None
    outdated: _state.Outdated
    ranks: Ranks
    active: Callable[[], list[Tensor]]  # The parameters that an update would change.

    def step(self, weight: float) -> StepResult:
        assert self.grads is not None
        if self._needs_halves():
            return self._in_halves(weight)
        return self.handle.step(self.params, self.grads, weight)

    def begin(self, weight: float, sliced: bool, updates: bool) -> None:
        """Weights count as changed at once: a graph may use one group's before the step ends."""
        assert self.grads is not None
        if self._needs_halves():
            self._in_halves(weight)
            return
        changing = self.active() if updates else []
        self.handle.begin_step(self.params, self.grads, weight, (), sliced)
        torch.autograd.graph.increment_version(changing)

    def accumulate(self, weight: float) -> StepResult:
        assert self.grads is not None
        return self.handle.accumulate(self.grads, weight)

    def flush(self) -> StepResult:
        return self._in_halves(1) if self._needs_halves() else self.handle.flush(self.params)

    def measure(self, weight: float) -> list[float]:
        if not self._closes_for_several():
            return self.handle.measure(self.grads, weight)
        self.ranks.check()
        return self.ranks.join(self.handle.measure(self.grads, weight))

    def apply(self, norms: Sequence[float]) -> StepResult:
        if self.outdated and self.handle.apply_due:
            # After a measure, the one state error left is that an update needs these slots.
            with suppress(RuntimeError):
                return self.handle.apply(self.params, norms)
            self.outdated.convert()
        return self.handle.apply(self.params, norms)

    def _closes_for_several(self) -> bool:
        return self.ranks.several and (self.grads is None or next_updates(self.handle))

    def _combines_norms(self) -> bool:
        return self._closes_for_several() and bool(native.optim_needs_norms(self.handle.c))

    def _needs_halves(self) -> bool:
        if (cause := self.ranks.unjoined) and native.optim_needs_norms(self.handle.c):
            raise ValueError(
                f"{cause}, so clipping, loss scaling and skip_nonfinite would go by one rank's "
                "norm: call share_norms() with the process group that holds the shards, or leave "
                "those options out"
            )
        only_follows = self.ranks.several and self.params.size() == 0
        return bool(self.outdated) or only_follows or self._combines_norms()

    def _in_halves(self, weight: float) -> StepResult:
        if self._combines_norms():
            return self.apply(self.measure(weight))
        return self.apply(self.handle.measure(self.grads, weight, with_norms=False))


def next_updates(handle: Handle) -> bool:
    handle.settle()
    return bool(native.optim_get_window(handle.c).next_updates)


def gradients(
    params: list[Tensor], evictor: Evictor, given: Grads | None
) -> Sequence[Tensor | Encoded | None]:
    own = evictor.gradients(params)
    if given is None:
        return own
    if not set(params).issuperset(given):
        raise ValueError("grads has a key that is not one of this optimizer's parameters")
    return list(map(given.get, params, own))


def run(
    mirror: Mirror,
    groups: Sequence[Group],
    state: State,
    view_grads: Viewer,
    action: Callable[[Call], _T],
    **purpose: bool,
) -> _T:
    """Makes a call, for the `purpose` that `_state.provided` takes.

    A parameter without a gradient may be anything, such as lazy, sparse or expanded. Looking for
    those would slow every step, so they are left out only once a call has been refused.
    """
    mirror.handle.settle()
    mirror.push_options(groups)
    params = mirror.current_params(groups)
    if mirror.ranks.has_meshes and get_option(mirror.handle.c, ALL_GROUPS, "power_budget"):
        raise ValueError(
            "power_budget does not work with DTensors: each rank would choose its own width, "
            "and their shards could not be saved together"
        )
    grads = view_grads(params)

    def idle(numbers: Iterable[int]) -> set[int]:
        missing = (n for n in numbers if grads is None or grads.dtype(n) == native.OPTIM_NONE)
        return {n for n in missing if not _state.in_window(state, params[n])}

    def active() -> list[Tensor]:
        unchanged = idle(range(len(params)))
        return [param for number, param in enumerate(params) if number not in unchanged]

    def attempt(left_out: set[int]) -> _T:
        views = mirror.view_params(groups, params, left_out | mirror.handle.parking.numbers(params))
        if views.any_on_gpu() and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "a step cannot be captured in a CUDA graph: its counts are on the CPU"
            )
        with _state.provided(mirror.handle, state, params, views, grads, **purpose) as outdated:
            return action(Call(mirror.handle, groups, views, grads, outdated, mirror.ranks, active))

    known, measured = idle(mirror.suspects), mirror.handle.measured
    try:
        return attempt(known)
    except (TypeError, ValueError, NotImplementedError):
        taken_in = mirror.handle.measured is not measured  # They must not count twice.
        if taken_in or (every := idle(range(len(params)))) == known:
            raise
    result = attempt(every)
    mirror.suspects |= every
    return result
