"""The one class behind the PyTorch optimizers."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar, cast, overload

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim.optimizer import ParamsT

from liboptim import _native as native
from liboptim._controls import Controls, chosen_groups
from liboptim._options import ALL_GROUPS, check_options, plain, unpack_pairs
from liboptim._types import FilePath, OptionInput, OptionValue, Profile, StepResult
from liboptim.torch import _forms, _outsiders, _parking, _private, _ranks, _signals, _stepping
from liboptim.torch._backward import Feeder
from liboptim.torch._checkpoint import settings, state_dicts
from liboptim.torch._dtensors import local, shard_for, spread_like
from liboptim.torch._forms import eager
from liboptim.torch._lent_grads import check_since_measure, lend
from liboptim.torch._products import multiply
from liboptim.torch._rules import IMPLEMENTATION_KEYS, Keys, keys_of, slots_of, split_third_beta
from liboptim.torch._slots import Call, Slots, State
from liboptim.torch._state_tensor import plain as decoded
from liboptim.torch._stepping import Grads
from liboptim.torch._sync import Sync, all_params, is_capturable

_Loss = TypeVar("_Loss")
_Method = TypeVar("_Method", bound=Callable[..., object])


def _exclusive(method: _Method) -> _Method:
    """Holds the lock, and leaves inference mode, whose tensors could not be edited later."""

    @wraps(method)
    def exclusive(self: "Optimizer", /, *args: Any, **kwargs: Any) -> object:
        with self._handle.lock:
            if not torch.is_inference_mode_enabled():
                return method(self, *args, **kwargs)
            with torch.inference_mode(False), torch.no_grad():
                return method(self, *args, **kwargs)

    return eager(cast("_Method", exclusive))


class Optimizer(Controls, torch.optim.Optimizer):
    """The base of liboptim's optimizers for PyTorch.

    `state` and `param_groups` are the only truth about parameters, and are read at every call.
    """

    _rule: str
    _handle: Slots
    _products: Mapping[str, torch.dtype | None] = {}  # As use_products() has changed them.

    def __init__(self, params: ParamsT, **options: Any) -> None:
        whole, defaults = _split(keys_of(self._rule), options)
        self._attach(whole)
        self._handle.check_options()
        super().__init__(params, defaults)
        self._reserve_settings()
        self._sync.ranks.note_builder()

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
        keys = self._sync.keys_for(param_group if isinstance(param_group, dict) else {})
        if keys.rule == "ademamix" and isinstance(param_group, dict):
            split_third_beta(param_group)
        unwanted = set[str]()
        if keys is not self._sync.keys:
            # Its rule's defaults come first. Most of ours stay too, since schedulers expect them.
            unwanted = keys.misplaced.difference(param_group)
            keys.complete(param_group)
        super().add_param_group(param_group)
        try:
            for key in unwanted:
                self.param_groups[-1].pop(key, None)
            check_options(keys.rule, keys.options_in(self.param_groups[-1]))
            self._sync.push_options(self.param_groups, lr=True, first=count)
            self._handle.check_options()
            if slots_of(keys.rule).takes_matrices:  # As torch's, it refuses a vector at once.
                _ranks.refuse_flattened(self.param_groups[-1]["params"], keys.rule)
                with self._bound(strict=False):
                    pass
        except BaseException:
            del self.param_groups[count:]
            raise
        self._feeder.watch(self.param_groups)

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
        numbers = range(len(self.param_groups))
        chosen = numbers if group is None else [numbers[group]]
        rules = [self._sync.keys_for(self.param_groups[number]) for number in chosen]
        rules += [self._sync.keys] * (group is None)
        # Each rule takes the keys that it has, and refuses those that none has.
        others = {key for key in options if any(keys.has(key) for keys in rules)}
        taken = [
            _split(keys, {k: v for k, v in options.items() if keys.has(k) or k not in others})
            for keys in rules
        ]
        whole, defaults = taken[-1]
        if group is not None and whole:
            raise ValueError(f"{min(whole)} belongs to the whole optimizer, and not to a group")
        self._handle.set_options(ALL_GROUPS, whole)
        self.defaults.update(defaults if group is None else {})
        for number, (_, own) in zip(chosen, taken, strict=False):
            self.param_groups[number].update(own)
        self._sync.note_given(chosen, options)
        if "in_backward" in whole:
            self._feeder.watch(self.param_groups)

    @_exclusive
    def share_norms(self, process_group: "dist.ProcessGroup | None") -> None:
        """From now on, clips and skips by the norm over these ranks, which hold other parameters.

        DTensors need no such call. Every rank must have the same param groups, and step together.
        """
        self._sync.share_norms(process_group)

    @_exclusive
    def share_matrices(self, process_group: "dist.ProcessGroup | None") -> None:
        """From now on, these ranks take turns at Muon's matrices. DTensors need no such call.

        As under DDP, all must have the same parameters and gradients, and step together.
        """
        self._sync.share_matrices(process_group)

    @_exclusive
    def use_products(self, dtype: torch.dtype | None, device: str = "cuda") -> None:
        """Has Muon use PyTorch's matrix products on that kind of device, in that dtype.

        A GPU starts with bfloat16. A CPU starts with None, which is liboptim's own in float32.
        """
        self._handle.wait()
        name = str(dtype).removeprefix("torch.")
        self._handle.use_products(device, name, None if dtype is None else multiply)
        self._products = {**self._products, device: dtype}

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
            only_asks = (
                given is None and not self._feeder.fed and _stepping.only_asks_for_state(call)
            )
            weight = self._weight(weight)
            if not _stepping.step_across_ranks(self._sync, weights, grads, weight):
                self._handle.step(weights, grads, weight)
            if only_asks:  # Then the zeros are no micro-batch.
                native.optim_make_window_slots(self._handle.c)
                self._handle.discard()

    @_exclusive
    def open_step(self, *, weight: float = 1.0) -> None:
        """With `in_backward`, gives the coming backward pass the weight that `step` would take."""
        with self._stepping() as call:
            self._feeder.open(call, weight)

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
            native.optim_check_chosen(self._handle.c, chosen)
            weights, views = self._view(call, {**(grads or {}), **others})
            weight = self._weight(weight)
            if not _stepping.step_across_ranks(self._sync, weights, views, weight):
                self._handle.begin_step(weights, views, weight, (), sliced)
                self._handle.lent_grads = lend(call.groups, call.grads)
        _private.note_stepped(self)

    @eager
    def zero_grad(self, set_to_none: bool = True) -> None:
        if self._handle.running and not set_to_none:
            self._handle.wait()  # It is still reading them.
        self._feeder.drop()
        super().zero_grad(set_to_none)

    @_exclusive
    def discard(self) -> None:
        """Empties the window without updating, and ends a step that `in_backward` has opened."""
        self._feeder.leave()
        if self._feeder.fed:  # First, since options that have changed in it would be refused.
            with self._handle.serving(self._sync.call_on(self.param_groups, self.state)):
                self._handle.discard()
        super().discard()

    @_exclusive
    def accumulate(self, *, weight: float = 1.0, grads: Grads | None = None) -> StepResult:
        """Adds a micro-batch to the window and never updates."""
        with self._stepping() as call:
            return self._handle.accumulate(self._view(call, grads)[1], weight)

    @_exclusive
    def flush(self) -> StepResult:
        """Updates with what the window holds."""
        _private.note_stepped(self)
        with self._stepping() as call:
            weights = _stepping.view_weights(self._sync, call, None)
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
            norms = _stepping.measure(self._sync, views, self._weight(weight))
            self._handle.lent_grads = lend(call.groups, call.grads)
        return norms

    @_exclusive
    def apply(self, norms: Iterable[float]) -> StepResult:
        """The second half, which clips or skips by these norms. The gradients must be unchanged."""
        _private.note_stepped(self)
        with self._stepping() as call:
            grads = self._handle.measured
            self._handle.check_measured(len(call.params))
            check_since_measure(self._handle.lent_grads)
            weights = _stepping.view_weights(self._sync, call, grads)
            result = self._handle.apply(weights, list(norms))
            self._handle.lent_grads = ()
        return result

    def eval(self) -> None:
        """Turns the weights into those to evaluate and to save, which Schedule-Free keeps apart."""
        self._set_mode(evaluating=True)

    def train(self) -> None:
        """Turns them back. Steps are refused until then."""
        self._set_mode(evaluating=False)

    def _has_modes(self) -> bool:
        rules = (self._sync.keys_for(group).rule for group in self.param_groups)
        return any("evaluating" in slots_of(rule).scalars for rule in rules)

    @_exclusive
    def _set_mode(self, *, evaluating: bool) -> None:
        if not self._has_modes():
            return
        with self._sync.bound(self.param_groups, self.state) as call:
            pairs = zip(call.params, call.shards, strict=True)
            live = call.state.keys() - self._handle.parked.keys()
            weights = [shard if param in live else None for param, shard in pairs]
            self._handle.set_mode(self._handle.view_params(weights), evaluating=evaluating)

    # ---- One parameter's state

    @_exclusive
    def read_state(self, param: Tensor) -> dict[str, Tensor]:
        """Copies of a parameter's counts, moments and accumulated gradient, decoded to floats."""
        with self._bound_alone(param) as number:
            return state_dicts.read_state(self._handle, number, param, param.device)

    @_exclusive
    def write_state(self, param: Tensor, slot: str, values: Tensor | float) -> None:
        """Sets one of the slots that `read_state` gives, at whatever width it is kept."""
        values = decoded(values)  # It may be this optimizer's own.
        with self._bound_alone(param) as number:
            values = shard_for(self._handle.tables[number].like(param, slot), values)
            if not isinstance(values, Tensor) or (values.ndim == 0 and not values.is_complex()):
                values = _forms.scalar(float(values))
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
                _parking.park(self._handle, self._handle.parked, number, param)

    @_exclusive
    def fetch(self, *params: Tensor) -> None:
        """Gives parked parameters their weights back, in new memory."""
        for param in params:
            with self._bound_alone(param):
                _parking.fetch(param)

    def evict_grads(self, enabled: bool = True) -> None:
        """Sets `in_backward="evict"`: gradients add up on the host, and `.grad` stays None."""
        self.set_options(in_backward=enabled and "evict")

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
                return state_dicts.load(self._sync, call, saved)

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
            return {
                **super().__getstate__(),
                "state": state,
                settings.KEY: (*ours, apart, self._products),
            }

    def __setstate__(self, state: dict[str, Any]) -> None:
        rest = dict(state)
        if settings.KEY in rest:
            text, (whole, *groups), apart, products = rest.pop(settings.KEY)
            super().__setstate__(rest)
            self._attach(whole)
            self._sync.push_options(groups)
            no_slots = native.Tensors([], False, "slot", ())
            state_dicts.load_settings(self._sync, self.param_groups, json.loads(text), no_slots)
            self._sync.ranks.apart = apart
            for device, dtype in products.items():
                self.use_products(dtype, device)
            self._feeder.watch(self.param_groups)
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
        self._sync = Sync(self._rule, options)
        self._handle, self._feeder = self._sync.handle, Feeder(self, self._sync)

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

    @contextmanager
    def _stepping(self) -> Iterator[Call]:
        self._feeder.leave()
        with (
            self._sync.bound(self.param_groups, self.state, stepping=True) as call,
            self._sync.holding_signals(),
        ):
            yield call
        if self._feeder.is_on:  # Parameters may have been frozen, thawed or replaced.
            self._feeder.watch(self.param_groups)

    def _view(self, call: Call, given: Grads | None) -> tuple[native.Tensors, native.Tensors]:
        _outsiders.check_not_fed(call.params, but_to=self._feeder)
        self._feeder.check_none_replaced()
        if given and self._feeder.fed:
            raise RuntimeError(
                "in_backward has taken this step's gradients, so it cannot be given others, or be "
                "limited to some groups"
            )
        grads = _stepping.view_grads(self._sync, call, [p.grad for p in call.params], given)
        return _stepping.view_weights(self._sync, call, grads), grads

    def _weight(self, given: float) -> float:
        return self._feeder.weight if given == 1 and self._feeder.fed else given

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


def _split(keys: Keys, options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options of the whole optimizer, and those of a group, once each has proved valid."""
    if "rule" in options:
        raise ValueError('give "rule" as a key of a param group, when you add that')
    own = {key: value for key, value in options.items() if key not in IMPLEMENTATION_KEYS}
    check_options(keys.rule, plain(unpack_pairs(own, keys.pairs)))
    per_group = {key: value for key, value in options.items() if key not in keys.of_whole}
    keys.options_in(per_group)
    return {key: options[key] for key in keys.of_whole if key in options}, per_group
