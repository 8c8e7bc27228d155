"""The tensors of a step, and the calls that join its norms across ranks."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from torch import Tensor

from liboptim import _native as native
from liboptim._arrays import Encoded
from liboptim._options import ALL_GROUPS, get_option
from liboptim._types import StepResult
from liboptim.torch import _forms, _signals
from liboptim.torch._dtensors import local, shard_for
from liboptim.torch._private import version_of
from liboptim.torch._slots import Call, LentGrad
from liboptim.torch._sync import Group, Sync

Grads: TypeAlias = Mapping[Tensor, Tensor | Encoded | None]


def view_grads(
    sync: Sync, call: Call, own: Sequence[Tensor | None], given: Grads | None
) -> native.Tensors:
    if given is not None and not set(call.params).issuperset(given):
        raise ValueError("grads has a key that is not one of this optimizer's parameters")
    grads = call.grads = own if given is None else [*map(given.get, call.params, own)]
    if sync.ranks.has_meshes:
        grads = [*map(shard_for, call.params, grads)]
    return sync.handle.view_grads(grads)


def view_weights(
    sync: Sync, call: Call, groups: Sequence[Group], grads: native.Tensors | None
) -> native.Tensors:
    """Only those that may be updated. The others may be anything, such as lazy or sparse."""
    handle, params = sync.handle, call.params
    weights: list[Tensor | None] = [*call.shards]
    if idle := range(len(params)) if grads is None else grads.missing():
        is_open = native.optim_get_window(handle.c).count > 0
        for number in idle:
            if not (is_open and call.state.get(params[number], {}).get("grad_count")):
                weights[number] = None
    for parked in handle.parking.parked.values():
        weights[parked.number] = None
    views = handle.view_params(weights)
    if not native.optim_params_match(handle.c, views, views.size()):
        sync.push_params(groups, call)
    if sync.ranks.has_meshes and get_option(handle.c, ALL_GROUPS, "power_budget"):
        raise ValueError(
            "power_budget does not work with DTensors: each rank would choose its own width, "
            "and their shards could not be saved together"
        )
    return views


def lend_grads(sync: Sync, call: Call, groups: Sequence[Group]) -> None:
    """To a step that goes on after this call."""
    numbers = (number for number, group in enumerate(groups) for _ in group["params"])
    sync.handle.lent_grads = [
        LentGrad(number, grad, version_of(grad), grad is param.grad)
        for number, param, grad in zip(numbers, call.params, call.grads, strict=False)
    ]


def check_unchanged(sync: Sync, call: Call) -> None:
    """Since `measure`. A gradient may have been dropped, but not replaced."""
    pairs = zip(call.params, sync.handle.lent_grads, strict=False)
    replaced = (lent.is_own and p.grad is not None and p.grad is not lent.grad for p, lent in pairs)
    if any(replaced) or sync.handle.grads_have_changed():
        raise RuntimeError(
            "a gradient has changed since measure(): call discard(), and measure again"
        )


def measure(sync: Sync, grads: native.Tensors | None, weight: float) -> list[float]:
    if not _closes_for_several(sync, grads):
        return sync.handle.measure(grads, weight)
    sync.ranks.check()
    window = native.optim_get_window(sync.handle.c)
    # A lone micro-batch is its own mean, whatever it weighs.
    total = window.weight + (0 if grads is None else weight) if window.count > 0 else 0
    return sync.ranks.join(sync.handle.measure(grads, weight), total)


def step_across_ranks(
    sync: Sync, weights: native.Tensors, grads: native.Tensors | None, weight: float
) -> StepResult | None:
    """A step or a flush in halves, if this rank cannot take it alone."""
    handle, ranks = sync.handle, sync.ranks
    if not (ranks.several or ranks.unjoined):
        return None
    needs_norms = native.optim_needs_norms(handle.c)
    if ranks.unjoined and needs_norms:
        raise ValueError(
            f"{ranks.unjoined}, so clipping, loss scaling and skip_nonfinite would go by one "
            "rank's norm: call share_norms() with a group of ranks that hold each element once "
            "(under NO_SHARD, this rank alone), or leave those options out"
        )
    if needs_norms and _closes_for_several(sync, grads):
        with _signals.deferred():
            return handle.apply(weights, measure(sync, grads, weight))
    if weights.size() == 0:  # A rank with no parameters still follows the others' window.
        return handle.apply(weights, handle.measure(grads, weight, with_norms=False))
    return None


def only_asks_for_state(call: Call, groups: Sequence[Group]) -> bool:
    """torch.distributed.checkpoint does, by a first step at no rate on zeros."""
    if call.state or any(map(_forms.is_captured, call.params)):
        return False
    if any(group.get("lr", 1) for group in groups):
        return False
    grads = [local(param.grad) for param in call.params if param.grad is not None]
    return bool(grads) and not any(grad.any() for grad in grads)


def _closes_for_several(sync: Sync, grads: native.Tensors | None) -> bool:
    return sync.ranks.several and (
        grads is None or bool(native.optim_get_window(sync.handle.c).next_updates)
    )
