"""The tensors of a step, and the calls that join its norms across ranks."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

from torch import Tensor

from liboptim import _native as native
from liboptim._arrays import Encoded, SparseRows
from liboptim._options import ALL_GROUPS, get_option
from liboptim._types import StepResult
from liboptim.torch import _forms, _private, _signals
from liboptim.torch._dtensors import local, shard_for
from liboptim.torch._slots import Call
from liboptim.torch._sync import Sync

Grads: TypeAlias = Mapping[Tensor, Tensor | Encoded | SparseRows | None]


def view_grads(
    sync: Sync, call: Call, own: Sequence[Tensor | None], given: Grads | None
) -> native.Tensors:
    if given is not None and not set(call.params).issuperset(given):
        raise ValueError("grads has a key that is not one of this optimizer's parameters")
    if given is not None and any(isinstance(grad, SparseRows) for grad in given.values()):
        sync.has_sparse = True
    grads = call.grads = own if given is None else [*map(given.get, call.params, own)]
    if sync.ranks.has_meshes:
        grads = [*map(shard_for, call.params, grads)]
    if not sync.has_sparse:  # Asking each gradient would slow a step on small tensors.
        with suppress(TypeError):
            return sync.handle.view_grads(grads)
        sync.has_sparse = True
    return sync.handle.view_grads([*map(as_rows, grads)])


def as_rows(grad: object) -> object:
    """A sparse gradient in any other form is left to be refused."""
    if not (isinstance(grad, Tensor) and grad.is_sparse and grad.sparse_dim() == 1):
        return grad
    indices, values = _private.entries_of(grad)
    return SparseRows(indices[0].numpy(force=True), values)


def view_weights(sync: Sync, call: Call, grads: native.Tensors | None) -> native.Tensors:
    """Only those that may be updated. The others may be anything, such as lazy or sparse."""
    handle, params = sync.handle, call.params
    weights: list[Tensor | None] = [*call.shards]
    if idle := range(len(params)) if grads is None else grads.missing():
        fed = native.optim_get_fed(handle.c)
        is_open = fed or native.optim_get_window(handle.c).count > 0
        for number in idle:
            if not (is_open and native.optim_in_window(handle.c, number)):
                weights[number] = None
    for number in handle.parked.values():
        weights[number] = None
    return checked_weights(sync, call, weights)


def checked_weights(sync: Sync, call: Call, weights: Sequence[Tensor | None]) -> native.Tensors:
    """It also brings the runtime up to date with their shapes, and with other ranks."""
    handle = sync.handle
    views = handle.view_params(weights)
    if not native.optim_params_match(handle.c, views, views.size()):
        sync.push_params(call)
    sync.ranks.prepare_sums(sync.handle, call.params, sync.keys.rule)
    if sync.ranks.has_meshes and get_option(handle.c, ALL_GROUPS, "power_budget"):
        raise ValueError(
            "power_budget does not work with DTensors: each rank would choose its own width, "
            "and their shards could not be saved together"
        )
    return views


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
    """A step or a flush, if this rank cannot take it alone."""
    handle, ranks = sync.handle, sync.ranks
    if not (ranks.several or ranks.unjoined or ranks.joins_sums):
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
    if ranks.joins_sums:  # On this thread, even if the step was only to begin.
        with _signals.deferred():
            return handle.flush(weights) if grads is None else handle.step(weights, grads, weight)
    return None


def only_asks_for_state(call: Call) -> bool:
    """torch.distributed.checkpoint does, by a first step at no rate on zeros."""
    if call.state or any(map(_forms.is_captured, call.params)):
        return False
    if any(group.get("lr", 1) for group in call.groups):
        return False
    grads = [local(param.grad) for param in call.params if param.grad is not None]
    return bool(grads) and not any(grad.any() for grad in grads)


def _closes_for_several(sync: Sync, grads: native.Tensors | None) -> bool:
    return sync.ranks.several and (
        grads is None or bool(native.optim_get_window(sync.handle.c).next_updates)
    )
