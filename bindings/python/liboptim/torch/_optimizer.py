"""What the PyTorch optimizers have in common."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar, TypeAlias, TypeVar, overload

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from liboptim import _native as native
from liboptim._arrays import Encoded
from liboptim._controls import Controls
from liboptim._handle import Handle
from liboptim._library import option_keys
from liboptim._options import ALL_GROUPS
from liboptim._types import FilePath, OptionInput, OptionValue, StepResult
from liboptim.torch import _checkpoint, _state
from liboptim.torch._mirror import IMPLEMENTATION_KEYS, Mirror, all_params, group_options

Grads: TypeAlias = Mapping[Tensor, Tensor | Encoded | None]
_Loss = TypeVar("_Loss")
_Method = TypeVar("_Method", bound=Callable[..., object])


def _eager(method: _Method) -> _Method:
    """Hides a method from torch.compile, whose traced tensors have no memory."""
    disable: Callable[[_Method], _Method] = torch.compiler.disable
    return disable(method)


class Optimizer(Controls, torch.optim.Optimizer):
    """`state` and `param_groups` are the only truth about parameters, and are read at every call.

    The C API holds just the options of the whole optimizer, the scaler, the window and statistics.
    """

    _rule: ClassVar[str]

    def __init__(self, params: ParamsT, **options: Any) -> None:
        whole, defaults = self._split(options)
        self._attach(Handle(self._rule, whole))
        self._handle.check_options()
        self._check_group(defaults)
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if isinstance(param_group, dict):  # The base class refuses anything else.
            self._check_group(self.defaults | param_group)
        super().add_param_group(param_group)

    def options(self, group: int | None = None) -> dict[str, OptionValue]:
        """The options of the whole optimizer, or all those in force in one group."""
        with self._configured() as handle:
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
        with self._viewed() as (handle, params, views):
            gradients = self._view_grads(params, grads)
            with self._provided(params, gradients, updates=self._next_updates()):
                handle.step(views, gradients, weight)

    @_eager
    def accumulate(self, weight: float = 1.0, grads: Grads | None = None) -> StepResult:
        """Adds a micro-batch to the window and never updates."""
        with self._viewed() as (handle, params, _):
            gradients = self._view_grads(params, grads)
            with self._provided(params, gradients, updates=False, accumulates=True):
                return handle.accumulate(gradients, weight)

    @_eager
    def flush(self) -> StepResult:
        """Updates with what the window holds."""
        with self._viewed() as (handle, params, views), self._provided(params, None, updates=True):
            return handle.flush(views)

    @_eager
    def measure(
        self, weight: float = 1.0, grads: Grads | None = None, *, flush: bool = False
    ) -> list[float]:
        """The first half of `step`, or of `flush`. Returns each group's unscaled norm."""
        if flush and grads is not None:
            raise ValueError("a flush takes no gradients")
        with self._viewed() as (handle, params, _):
            gradients = None if flush else self._view_grads(params, grads)
            with self._provided(params, gradients, updates=False):
                return handle.measure(gradients, weight)

    @_eager
    def apply(self, norms: Iterable[float]) -> StepResult:
        """The second half, which clips or skips by these norms. The gradients must be unchanged."""
        with (
            self._viewed() as (handle, params, views),
            self._provided(params, handle.measured, updates=True),
        ):
            return handle.apply(views, norms)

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
        with self._bound() as handle:
            master = _state.empty_wide(param)
            handle.read_master(self._number(param), param, master)
            return master

    def write_master(self, param: Tensor, values: Tensor) -> None:
        """Sets a weight, and its residual, from full-precision values."""
        with self._bound() as handle:
            _state.write_master(handle, self.state, self._number(param), param, values)

    def state_dict(self) -> dict[str, Any]:
        """torch's state dict, with the scaler, the window and the rest under "liboptim"."""

        def add_extras(_: object, state_dict: dict[str, Any]) -> None:
            shapes = _checkpoint.packed_shapes(state_dict, self.param_groups)
            with self._bound() as handle:
                state_dict[_checkpoint.KEY] = {**_checkpoint.get_extras(handle), "shapes": shapes}

        # As a hook, so that the user's hooks see the whole dict.
        with self._handle.lock, self.register_state_dict_post_hook(add_extras, prepend=True):
            return super().state_dict()

    def export_state_dict(self) -> dict[str, Any]:
        """A state dict for torch.optim: decoded moments, and no residuals or open window."""
        with self._handle.lock:
            state_dict = self.state_dict()
            with self._bound() as handle:
                return _checkpoint.export(handle, state_dict, self.param_groups)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Loads ours or torch.optim's, at this optimizer's widths. A refusal changes nothing."""
        state: _state.State = {}
        extras: dict[str, Any] = {}

        # The base class would cast the state to each parameter's dtype, so it is shown none.
        def take_state(_: object, saved: dict[str, Any]) -> dict[str, Any]:
            groups, loaded = _checkpoint.read_state_dict(self._rule, self.param_groups, saved)
            state.update(loaded)
            extras.update(saved.get(_checkpoint.KEY, {}))
            ids = set(all_params(groups))
            others = {key: value for key, value in saved["state"].items() if key not in ids}
            return {"state": others, "param_groups": groups}

        def put_state(_: object) -> None:
            self.state.update(state)
            with self._bound() as handle:
                if extras:
                    _checkpoint.set_extras(handle, extras)
                else:
                    native.optim_discard(handle.c)

        with (
            self._handle.lock,
            self.register_load_state_dict_pre_hook(take_state),
            self.register_load_state_dict_post_hook(put_state, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def load(self, path: FilePath) -> None:
        """Restores what `save` wrote, matching parameters by name. A refusal changes nothing."""
        with self._configured():
            _checkpoint.load_file(self._mirror, self.param_groups, self.state, path)

    def __getstate__(self) -> dict[str, Any]:
        with self._bound() as handle:
            return {**super().__getstate__(), _checkpoint.KEY: _checkpoint.get_extras(handle)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({k: v for k, v in state.items() if k != _checkpoint.KEY})
        if _checkpoint.KEY in state:  # load_state_dict() comes here too, and keeps its handle.
            self._attach(Handle(self._rule))
            _checkpoint.set_extras(self._handle, state[_checkpoint.KEY])

    def _attach(self, handle: Handle) -> None:
        self._handle = handle
        self._mirror = Mirror(handle)

    def _split(self, options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The options of the whole optimizer, and those of a group, once each has proved valid."""
        Handle(self._rule, {k: v for k, v in options.items() if k not in IMPLEMENTATION_KEYS})
        keys = option_keys(self._rule, per_group=False)
        whole = {key: value for key, value in options.items() if key in keys}
        return whole, {key: value for key, value in options.items() if key not in keys}

    def _check_group(self, group: Mapping[str, Any]) -> None:
        Handle(self._rule, group_options(self._rule, group)).check_options()

    @contextmanager
    def _configured(self) -> Iterator[Handle]:
        with self._handle.lock:
            self._mirror.push_options(self.param_groups)
            yield self._handle

    @contextmanager
    def _bound(self) -> Iterator[Handle]:
        with self._configured() as handle:
            binding = _state.bind(handle, self.state, self._mirror.push_params(self.param_groups))
            yield handle
            del binding  # It kept the state alive, whatever other threads did.

    @contextmanager
    def _viewed(self) -> Iterator[tuple[Handle, list[Tensor], native.Tensors]]:
        with self._configured() as handle:
            yield handle, *self._mirror.view_params(self.param_groups)

    def _provided(
        self, params: list[Tensor], grads: native.Tensors | None, **purpose: bool
    ) -> AbstractContextManager[None]:
        return _state.provided(self._handle, self.state, params, grads, **purpose)

    def _next_updates(self) -> bool:
        return bool(native.optim_get_window(self._handle.c).next_updates)

    def _view_grads(self, params: list[Tensor], given: Grads | None) -> native.Tensors:
        if given is None:
            return self._handle.view_grads([param.grad for param in params])
        if not set(params).issuperset(given):
            raise ValueError("grads has a key that is not one of this optimizer's parameters")
        return self._handle.view_grads([given.get(param, param.grad) for param in params])

    def _number(self, param: Tensor) -> int:
        for number, each in enumerate(all_params(self.param_groups)):
            if each is param:
                return number
        raise ValueError("that tensor is not one of this optimizer's parameters")
