"""The one class behind the PyTorch optimizers."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim.optimizer import ParamsT

from liboptim import _native as native
from liboptim._controls import Controls, chosen_groups
from liboptim._options import ALL_GROUPS, check_options, plain
from liboptim._types import FilePath, OptionInput, OptionValue, Profile, StepResult
from liboptim.torch import _forms, _private, _ranks, _signals, _stepping
from liboptim.torch._backward import Evictor
from liboptim.torch._checkpoint import settings, state_dicts
from liboptim.torch._dtensors import local, shard_for, spread_like
from liboptim.torch._slots import Call, Slots, State
from liboptim.torch._state_tensor import plain as decoded
from liboptim.torch._stepping import Grads
from liboptim.torch._sync import IMPLEMENTATION_KEYS, Sync, all_params, is_capturable, keys_of

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

_Loss = TypeVar("_Loss")
_Method = TypeVar("_Method", bound=Callable[..., object])


def _eager(method: _Method) -> _Method:
    """Hides a method from torch.compile, whose traced tensors have no memory."""
    disable: Callable[[_Method], _Method] = torch.compiler.disable
    return disable(method)


def _exclusive(method: _Method) -> _Method:
    """Holds the lock, and leaves inference mode, whose tensors could not be edited later."""

    @wraps(method)
    def exclusive(self: "Optimizer", /, *args: Any, **kwargs: Any) -> object:
        with self._handle.lock:
            if not torch.is_inference_mode_enabled():
                return method(self, *args, **kwargs)
            with torch.inference_mode(False), torch.no_grad():
                return method(self, *args, **kwargs)

    return _eager(cast("_Method", exclusive))


class Optimizer(Controls, torch.optim.Optimizer):
    """The base of liboptim's optimizers for PyTorch.

    `state` and `param_groups` are the only truth about parameters, and are read at every call.
    """

    _rule: str
    _handle: Slots

    def __init__(self, params: ParamsT, **options: Any) -> None:
        whole, defaults = self._split(options)
        self._attach(whole)
        self._handle.check_options()
        super().__init__(params, defaults)
        self._reserve_settings()
        self._sync.ranks.apart = _ranks.apart_by_builder()

    @property  # type: ignore[override]
    def state(self) -> State:
        """Each parameter's slots, once the last step's outcome has made their counts final."""
        self._handle.catch_up()
        if "state" not in self.__dict__:
            raise AttributeError("state")  # A wrapper's __getattr__ then finds the real one.
        state: State = self.__dict__["state"]
        return state

    @state.setter
    def state(self, state: State) -> None:
        self._handle.wait()
        self.__dict__["state"] = state

    # ---- Options

    @_exclusive
    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self._handle.wait()
        count = len(self.param_groups)
        super().add_param_group(param_group)
        try:
            check_options(self._rule, self._sync.keys.options_in(self.param_groups[-1]))
            self._sync.push_options(self.param_groups, first=count)
            self._handle.check_options()
        except BaseException:
            del self.param_groups[count:]
            raise

    @_exclusive
    def options(self, group: int | None = None) -> dict[str, OptionValue]:
        """The options of the whole optimizer, or all those in force in one group."""
        with self._configured(lr=group is not None) as handle:
            if group is None:
                return handle.options(ALL_GROUPS, per_group=False)
            return handle.options(range(len(self.param_groups))[group], per_group=True)

    @_exclusive
    def set_options(self, group: int | None = None, **options: OptionInput) -> None:
        """Changes one group, or every group and the whole optimizer. A bad value changes none."""
        whole, per_group = self._split(options)
        numbers = range(len(self.param_groups))
        if group is not None and whole:
            raise ValueError(f"{min(whole)} belongs to the whole optimizer, and not to a group")
        chosen = numbers if group is None else [numbers[group]]
        self._handle.set_options(ALL_GROUPS, whole)
        self.defaults.update(per_group if group is None else {})
        for number in chosen:
            self.param_groups[number].update(per_group)
        self._sync.note_given(chosen, per_group)

    @_exclusive
    def share_norms(self, process_group: "ProcessGroup | None") -> None:
        """From now on, clips and skips by the norm over these ranks, which hold other parameters.

        DTensors need no such call. Every rank must have the same param groups, and step together.
        """
        self._sync.ranks.chosen = process_group

    # ---- Steps

    @property
    def loss_scale(self) -> float:
        """What to multiply the next loss by; 1 without scaling."""
        first = (param for group in self.param_groups for param in group["params"][:1])
        if any(map(_forms.is_captured, first)) and (
            is_capturable(self.param_groups) or self.options()["loss_scale"] == "dynamic"
        ):
            raise RuntimeError(
                "a CUDA graph would keep this number: use scale(loss), with capturable=True"
            )
        return super().loss_scale

    def scale(self, loss: Tensor) -> Tensor:
        """The loss times `loss_scale`, in at least float32."""
        dtype = torch.promote_types(loss.dtype, torch.float32)
        if not is_capturable(self.param_groups):
            return loss.to(dtype) * self.loss_scale
        return loss.to(dtype) * self._scale_on(loss.device, dtype.to_real())

    @_exclusive
    def _scale_on(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        scale = torch.empty((), dtype=dtype, device=device)
        with self._configured() as handle:
            handle.write_loss_scale(scale)
        return scale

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

    @_exclusive
    def _step(self, weight: float, given: Grads | None) -> None:
        with self._stepping() as call:
            weights, grads = self._view(call, given)
            only_asks = given is None and _stepping.only_asks_for_state(call, self.param_groups)
            if not _stepping.step_across_ranks(self._sync, weights, grads, weight):
                self._handle.step(weights, grads, weight)
            self._evictor.forget()
            if only_asks:  # Then the zeros are no micro-batch.
                native.optim_make_window_slots(self._handle.c)
                self._handle.discard()

    @_exclusive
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
        chosen, count = chosen_groups(groups), len(self.param_groups)
        if unknown := [number for number in chosen if not 0 <= number < count]:
            raise ValueError(f"there is no group {unknown[0]}: the optimizer has {count}")
        left_out = (self.param_groups[n] for n in range(count) if chosen and n not in chosen)
        others = dict.fromkeys(all_params(left_out))
        with self._stepping() as call:
            weights, views = self._view(call, {**(grads or {}), **others})
            if not _stepping.step_across_ranks(self._sync, weights, views, weight):
                self._handle.begin_step(weights, views, weight, (), sliced)
                _stepping.lend_grads(self._sync, call, self.param_groups)
            self._evictor.forget(but=others)
        _private.note_stepped(self)

    @_eager
    def zero_grad(self, set_to_none: bool = True) -> None:
        if self._handle.running and not set_to_none:
            self._handle.wait()  # It is still reading them.
        self._evictor.forget()
        super().zero_grad(set_to_none)

    @_exclusive
    def accumulate(self, *, weight: float = 1.0, grads: Grads | None = None) -> StepResult:
        """Adds a micro-batch to the window and never updates."""
        with self._stepping() as call:
            result = self._handle.accumulate(self._view(call, grads)[1], weight)
            self._evictor.forget()
        return result

    @_exclusive
    def flush(self) -> StepResult:
        """Updates with what the window holds."""
        _private.note_stepped(self)
        with self._stepping() as call:
            weights = _stepping.view_weights(self._sync, call, self.param_groups, None)
            joint = _stepping.step_across_ranks(self._sync, weights, None, 1)
            return joint or self._handle.flush(weights)

    @_exclusive
    def measure(
        self, *, weight: float = 1.0, grads: Grads | None = None, flush: bool = False
    ) -> list[float]:
        """The first half of `step`, or of `flush`. Returns each group's unscaled norm."""
        if flush and grads is not None:
            raise ValueError("a flush takes no gradients")
        with self._stepping() as call:
            views = None if flush else self._view(call, grads)[1]
            norms = _stepping.measure(self._sync, views, weight)
            _stepping.lend_grads(self._sync, call, self.param_groups)
        return norms

    @_exclusive
    def apply(self, norms: Iterable[float]) -> StepResult:
        """The second half, which clips or skips by these norms. The gradients must be unchanged."""
        _private.note_stepped(self)
        with self._stepping() as call:
            grads = self._handle.measured
            self._handle.check_measured(len(call.params))
            _stepping.check_unchanged(self._sync, call)
            weights = _stepping.view_weights(self._sync, call, self.param_groups, grads)
            result = self._handle.apply(weights, list(norms))
            self._handle.lent_grads = ()
            if grads is not None:
                self._evictor.forget()
        return result

    # ---- One parameter's state

    @_exclusive
    def read_state(self, param: Tensor) -> dict[str, Tensor]:
        """Copies of a parameter's counts, moments and accumulated gradient, decoded to floats."""
        with self._bound_alone(param) as number:
            return state_dicts.read_state(self._handle, number, param, param.device)

    @_exclusive
    def write_state(self, param: Tensor, slot: str, values: Tensor | float) -> None:
        """Sets one of the slots that `read_state` gives, at whatever width it is kept."""
        values = shard_for(param, decoded(values))
        if not isinstance(values, Tensor) or (values.ndim == 0 and not values.is_complex()):
            values = _forms.scalar(float(values))
        with self._bound_alone(param) as number:
            self._handle.write_state(number, slot, values)

    @_exclusive
    def read_master(self, param: Tensor) -> Tensor:
        """A weight at the full precision that is kept for it."""
        self.fetch(param)
        with self._bound_alone(param) as number:
            master = torch.empty_like(local(param), dtype=_forms.outline(param).dtype)
            self._handle.read_master(number, local(param), master)
            return spread_like(param, master)

    @_exclusive
    def write_master(self, param: Tensor, values: Tensor) -> None:
        """Sets a weight, and its residual, from full-precision values."""
        self.fetch(param)
        with self._bound_alone(param) as number:
            self._handle.write_master(number, local(param), shard_for(param, values))
            torch.autograd.graph.increment_version(param)

    # ---- Offload

    @_exclusive
    def prefetch(self, *params: Tensor) -> None:
        """Starts to bring these parameters' state back, and keeps it before all others'."""
        with self._bound() as handle:
            handle.prefetch(self._sync.numbers(params))

    @_exclusive
    def evict(self, *params: Tensor) -> None:
        """Offloads these parameters' state, until it is prefetched."""
        with self._bound() as handle:
            native.optim_evict(handle.c, self._sync.numbers(params))

    @_exclusive
    def park(self, *params: Tensor) -> None:
        """Offloads these weights and frees their memory. Using one fetches it."""
        for param in params:
            with self._bound_alone(param) as number:
                self._handle.parking.park(self._handle, number, param)

    @_exclusive
    def fetch(self, *params: Tensor) -> None:
        """Gives parked parameters their weights back, in new memory."""
        for param in params:
            with self._bound_alone(param):
                self._handle.parking.fetch(self._handle, param)

    @_exclusive
    def evict_grads(self, enabled: bool = True) -> None:
        """From now on, each gradient goes to the host as soon as backward has finished it.

        `.grad` stays None. Backward passes add up until a step takes their sum, or `zero_grad`.
        """
        self._evictor.enabled = enabled
        self._evictor.watch(all_params(self.param_groups))

    # ---- Checkpoints and copies

    @_exclusive
    def state_dict(self) -> dict[str, Any]:
        """torch's state dict, with the scaler, the window and the rest in its first param group.

        Offloaded state comes as copies on the CPU, which map a nameless file if it is on disk.
        """

        def finish(_: object, state_dict: dict[str, Any]) -> None:
            with self._bound(strict=False) as handle:
                state_dicts.finish(handle, self.param_groups, state_dict)

        # As a hook, so that the user's hooks see the whole dict.
        with self.register_state_dict_post_hook(finish, prepend=True):
            self._reserve_settings()
            if self.window().count > 0:  # A distributed checkpoint fills only slots that exist.
                with self._bound() as handle:
                    native.optim_make_window_slots(handle.c)
            return super().state_dict()

    @_exclusive
    def export_state_dict(self) -> dict[str, Any]:
        """A state dict for torch.optim: decoded moments, and no residuals or open window."""
        state_dict = self.state_dict()
        with self._bound() as handle:
            return state_dicts.export(handle, self.param_groups, state_dict)

    @_exclusive
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Loads ours or torch.optim's, at this optimizer's widths. A refusal changes nothing."""

        # The base class would cast any state that it finds under a parameter's id.
        def load(_: object, saved: dict[str, Any]) -> dict[str, Any]:
            with self._sync.bound(self.param_groups, self.state, strict=False) as call:
                return state_dicts.load(self._sync, call, self.param_groups, saved)

        with _signals.deferred(), self.register_load_state_dict_pre_hook(load):
            super().load_state_dict(state_dict)

    @_exclusive
    def save(self, path: FilePath) -> None:
        """Writes everything but the weights to a safetensors file, replacing it atomically."""
        with self._configured(lr=True):
            self._refuse_shards("save", _ranks.is_shard)
            super().save(path)

    @_exclusive
    def load(self, path: FilePath) -> None:
        """Restores what `save` wrote, matching parameters by name. A refusal changes nothing."""
        self._refuse_shards("load", _private.is_dtensor)
        with _signals.deferred(), self._bound(strict=False) as handle:
            native.optim_load(handle.c, os.fsencode(path))
            self._sync.pull_options(self.param_groups, hyperparameters=True)

    @_exclusive
    def __getstate__(self) -> dict[str, Any]:
        with self._bound(strict=False) as handle:
            state = defaultdict(dict, handle.snapshots(self.state, for_copy=True))
            ours = native.optim_get_settings(handle.c), self._sync.given()
            apart = self._sync.ranks.apart_as_copy()
            return {**super().__getstate__(), "state": state, settings.KEY: (*ours, apart)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        rest = dict(state)
        if settings.KEY in rest:
            text, (whole, *groups), apart = rest.pop(settings.KEY)
            super().__setstate__(rest)
            self._attach(whole)
            self._sync.push_options(groups)
            no_slots = native.Tensors([], False, "slot", ())
            state_dicts.load_settings(self._sync, self.param_groups, json.loads(text), no_slots)
            self._sync.ranks.apart = apart
            with self._bound(strict=False):  # Packed bytes get their stand-ins.
                return
        # From load_state_dict(). `self` may be a wrapper that borrows another's attributes, as
        # Lightning's does. The base class would give it new ones, and hide the hooks from it.
        loaded = dict(rest.pop("state", self.state))
        self.state.clear()
        self.state.update(loaded)
        self._sync.keep_rates(self.param_groups, rest.get("param_groups", ()))
        self.param_groups[:] = rest.pop("param_groups", self.param_groups)
        self.__dict__.update(rest)

    # ---- What the calls above share

    def _attach(self, options: dict[str, Any]) -> None:
        self._sync, self._evictor = Sync(self._rule, options), Evictor()
        self._handle = self._sync.handle

    def _split(self, options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The options of the whole optimizer, and those of a group, once each has proved valid."""
        keys = keys_of(self._rule)
        check_options(
            self._rule, plain({k: options[k] for k in options if k not in IMPLEMENTATION_KEYS})
        )
        per_group = {key: value for key, value in options.items() if key not in keys.of_whole}
        keys.options_in(per_group)
        return {key: options[key] for key in keys.of_whole if key in options}, per_group

    @contextmanager
    def _configured(self, *, lr: bool = False) -> Iterator[Slots]:
        with self._handle.lock:
            self._handle.wait()
            self._sync.push_options(self.param_groups, lr=lr)
            yield self._handle

    @contextmanager
    def _bound(self, *, strict: bool = True) -> Iterator[Slots]:
        with self._handle.lock, self._sync.bound(self.param_groups, self.state, strict=strict):
            yield self._handle

    def _bound_alone(self, param: Tensor) -> AbstractContextManager[int]:
        return self._sync.bound_alone(self.param_groups, self.state, param)

    def _stepping(self) -> AbstractContextManager[Call]:
        return self._sync.bound(self.param_groups, self.state, stepping=True)

    def _view(self, call: Call, given: Grads | None) -> tuple[native.Tensors, native.Tensors]:
        grads = _stepping.view_grads(self._sync, call, self._evictor.gradients(call.params), given)
        return _stepping.view_weights(self._sync, call, self.param_groups, grads), grads

    def _cuda_index(self) -> int:
        return next((p.device.index for p in all_params(self.param_groups) if p.is_cuda), 0)

    @_exclusive
    def _use_profile(self, use: Callable[..., Any], *hardware: float) -> Profile:
        profile = super()._use_profile(use, *hardware)
        self.set_options(None, **profile.options)
        # At once, or a return to the value from before would look like no change.
        self._sync.push_options(self.param_groups)
        dtype = profile.weight_dtype and getattr(torch, profile.weight_dtype)
        return replace(profile, weight_dtype=dtype)

    def _reserve_settings(self) -> None:
        """A flattened distributed checkpoint restores just the keys that the groups have."""
        if self.param_groups and dist.is_available() and dist.is_initialized():
            self.param_groups[0].setdefault(settings.KEY, None)

    def _refuse_shards(self, call: str, is_shard: Callable[[Tensor], bool]) -> None:
        if any(map(is_shard, all_params(self.param_groups))):
            raise TypeError(
                f"{call}() cannot tell one rank's shards from another's: use "
                "torch.distributed.checkpoint"
            )
