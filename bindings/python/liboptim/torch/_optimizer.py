"""What the PyTorch optimizers have in common."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, overload

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from liboptim import _native as native
from liboptim._controls import chosen_groups
from liboptim._handle import Handle
from liboptim._library import option_keys
from liboptim._options import ALL_GROUPS
from liboptim._types import OptionInput, OptionValue, StepResult
from liboptim.torch import _checkpoint, _forms, _ranks, _state, _stepping
from liboptim.torch._custody import Custodian
from liboptim.torch._dtensors import local, shard_for, spread_like
from liboptim.torch._mirror import (
    IMPLEMENTATION_KEYS,
    Mirror,
    all_params,
    group_options,
    params_outside,
)
from liboptim.torch._offloading import Offloading
from liboptim.torch._profiles import TorchProfiles
from liboptim.torch._saving import Saving
from liboptim.torch._stepping import Grads

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

_T = TypeVar("_T")
_Loss = TypeVar("_Loss")
_Method = TypeVar("_Method", bound=Callable[..., object])


def _eager(method: _Method) -> _Method:
    """Hides a method from torch.compile, whose traced tensors have no memory."""
    disable: Callable[[_Method], _Method] = torch.compiler.disable
    return disable(method)


class Optimizer(TorchProfiles, Saving, Offloading):
    """The base of liboptim's optimizers for PyTorch."""

    def __init__(self, params: ParamsT, **options: Any) -> None:
        whole, defaults = self._split(options)
        self._attach(Mirror(Custodian(self._rule, whole)))
        self._handle.check_options()
        self._check_group(defaults)
        super().__init__(params, defaults)
        self._reserve_extras()
        self._mirror.ranks.apart = _ranks.apart_by_builder()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if isinstance(param_group, dict):  # The base class refuses anything else.
            self._check_group(self.defaults | param_group)
        super().add_param_group(param_group)

    def options(self, group: int | None = None) -> dict[str, OptionValue]:
        """The options of the whole optimizer, or all those in force in one group."""
        with self._configured(lr=group is not None) as handle:
            if group is None:
                return handle.options(ALL_GROUPS, per_group=False)
            return handle.options(range(len(self.param_groups))[group], per_group=True)

    def set_options(self, group: int | None = None, **options: OptionInput) -> None:
        """Changes one group, or every group and the whole optimizer. A bad value changes none."""
        whole, per_group = self._split(options)
        changed = (
            [self.defaults, *self.param_groups] if group is None else [self.param_groups[group]]
        )
        Handle(self._rule, group_options(self._rule, per_group if group is None else options))
        with self._handle.lock:
            self._handle.set_options(ALL_GROUPS, whole)
            for each in changed:
                each.update(per_group)
            self._mirror.note_given(self.param_groups, changed, per_group)

    def share_norms(self, process_group: "ProcessGroup | None") -> None:
        """From now on, clips and skips by the norm over these ranks, which hold other parameters.

        DTensors need no such call. Every rank must have the same param groups, and step together.
        """
        with self._handle.lock:
            self._mirror.ranks.chosen = process_group

    def scale(self, loss: Tensor) -> Tensor:
        """The loss times `loss_scale`, in at least float32."""
        return loss.to(torch.promote_types(loss.dtype, torch.float32)) * self.loss_scale

    @overload
    def step(
        self, closure: None = None, *, weight: float = 1.0, grads: Grads | None = None
    ) -> None: ...
    @overload
    def step(
        self, closure: Callable[[], _Loss], *, weight: float = 1.0, grads: Grads | None = None
    ) -> _Loss: ...
    def step(
        self,
        closure: Callable[[], _Loss] | None = None,
        *,
        weight: float = 1.0,
        grads: Grads | None = None,
    ) -> _Loss | None:
        """Takes a micro-batch that counts `weight` times, and updates if that fills the window.

        `grads` take the place of their parameters' `.grad`. The result is left in `last_step`.
        """
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._step(weight, grads)
        return loss

    @_eager
    def _step(self, weight: float, grads: Grads | None) -> None:
        with self._handle.lock:
            updates = _stepping.next_updates(self._handle)
            only_creates_state = not updates and self._is_asked_for_state(grads)
            self._run(lambda call: call.step(weight), self._viewer(grads), updates=updates)
            self._evictor.forget()
            if only_creates_state:
                with self._bound() as handle:
                    _state.complete(handle, self.state, all_params(self.param_groups))
                    handle.discard()

    def _is_asked_for_state(self, grads: Grads | None) -> bool:
        """torch.distributed.checkpoint asks by a first step at no rate on zeros, which must not
        count as a micro-batch."""
        if (
            self.state
            or grads is not None
            or any(group.get("lr", 1) for group in self.param_groups)
        ):
            return False
        found = [p.grad for p in all_params(self.param_groups) if p.grad is not None]
        return bool(found) and not any(local(grad).any() for grad in found)

    @_eager
    def begin_step(
        self,
        *,
        weight: float = 1.0,
        grads: Grads | None = None,
        groups: Iterable[int] | None = None,
        sliced: bool = False,
    ) -> None:
        """Starts a `step` of all groups, or of these. If `sliced`, it runs only in `advance`.

        Leave weights and gradients alone until it is over. Other calls first wait for that.
        """
        others = dict.fromkeys(params_outside(self.param_groups, chosen_groups(groups)))
        viewer = self._viewer({**(grads or {}), **others})
        with self._handle.lock:
            updates = _stepping.next_updates(self._handle)
            self._run(lambda call: call.begin(weight, sliced, updates), viewer, updates=updates)
            self._evictor.forget(but=others)
        self._opt_called = True  # As a scheduler's wrapper of step() sets it.

    @_eager
    def zero_grad(self, set_to_none: bool = True) -> None:
        if self._handle.running and not set_to_none:
            self._handle.settle()  # It is still reading them.
        self._evictor.forget()
        super().zero_grad(set_to_none)

    @_eager
    def accumulate(self, *, weight: float = 1.0, grads: Grads | None = None) -> StepResult:
        """Adds a micro-batch to the window and never updates."""
        viewer = self._viewer(grads)
        result = self._run(
            lambda call: call.accumulate(weight), viewer, updates=False, accumulates=True
        )
        self._evictor.forget()
        return result

    @_eager
    def flush(self) -> StepResult:
        """Updates with what the window holds."""
        self._opt_called = True
        return self._run(lambda call: call.flush(), lambda _: None, updates=True)

    @_eager
    def measure(
        self, *, weight: float = 1.0, grads: Grads | None = None, flush: bool = False
    ) -> list[float]:
        """The first half of `step`, or of `flush`. Returns each group's unscaled norm."""
        if flush and grads is not None:
            raise ValueError("a flush takes no gradients")
        viewer = (lambda _: None) if flush else self._viewer(grads)
        return self._run(lambda call: call.measure(weight), viewer, updates=False)

    @_eager
    def apply(self, norms: Iterable[float]) -> StepResult:
        """The second half, which clips or skips by these norms. The gradients must be unchanged."""
        self._opt_called = True
        given, grads = list(norms), self._handle.measured
        result = self._run(lambda call: call.apply(given), lambda _: grads, updates=True)
        if grads is not None:
            self._evictor.forget()
        return result

    def read_state(self, param: Tensor) -> dict[str, Tensor]:
        """Copies of a parameter's counts, moments and accumulated gradient, decoded to floats."""
        with self._bound() as handle:
            return _checkpoint.read_state(handle, self._number(param), param)

    def write_state(self, param: Tensor, slot: str, values: Tensor | float) -> None:
        """Sets one of the slots that `read_state` gives, at whatever width it is kept."""
        with self._bound() as handle:
            _state.write(handle, self.state, self._number(param), param, slot, values)

    def read_master(self, param: Tensor) -> Tensor:
        """A weight at the full precision that is kept for it."""
        self.fetch(param)
        with self._bound() as handle:
            master = _forms.empty_wide(param)
            handle.read_master(self._number(param), local(param), master)
            return spread_like(param, master)

    def write_master(self, param: Tensor, values: Tensor) -> None:
        """Sets a weight, and its residual, from full-precision values."""
        self.fetch(param)
        with self._bound() as handle:
            _state.write_master(handle, self.state, self._number(param), param, values)

    def _split(self, options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The options of the whole optimizer, and those of a group, once each has proved valid."""
        Handle(self._rule, {k: v for k, v in options.items() if k not in IMPLEMENTATION_KEYS})
        keys = option_keys(self._rule, per_group=False)
        whole = {key: value for key, value in options.items() if key in keys}
        return whole, {key: value for key, value in options.items() if key not in keys}

    def _check_group(self, group: Mapping[str, Any]) -> None:
        Handle(self._rule, group_options(self._rule, group)).check_options()

    def _run(
        self, action: Callable[[_stepping.Call], _T], viewer: _stepping.Viewer, **purpose: bool
    ) -> _T:
        with self._handle.lock:
            return _stepping.run(
                self._mirror, self.param_groups, self.state, viewer, action, **purpose
            )

    def _viewer(self, given: Grads | None) -> _stepping.Viewer:
        def view_grads(params: list[Tensor]) -> native.Tensors:
            grads = _stepping.gradients(params, self._evictor, given)
            if self._mirror.ranks.has_meshes:
                grads = list(map(shard_for, params, grads))
            return self._handle.view_grads(grads)

        return view_grads
