"""Sharded state in a state dict: DTensors whose shapes do not depend on the number of ranks.

torch.distributed.checkpoint would keep one rank's copy of a plain tensor, and can only cut a
DTensor along its axes. Packed moments have none, so they take one of two forms:

  {"codes", "units"}    If no block crosses a row. Any other cut of the rows is just as exact.
  {"values", "packed"}  Otherwise: decoded, beside the bytes. Those are used if they still decode to
                        the values, which they do not once the cut has changed.

A residual is {"bytes"}, along one more axis, since neither NCCL nor gloo can gather int16.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from liboptim import _native as native
from liboptim._arrays import view
from liboptim._handle import Handle
from liboptim.torch import _blocks, _forms
from liboptim.torch._custody import Entry, State
from liboptim.torch._dtensors import cut_for, is_dtensor, local, shard_for, spread_like


def spread(entry: Entry, param: Tensor, number: int, handle: Handle, unsharded: Handle) -> Entry:
    """The state must be bound. All ranks agree on the forms, since they go by `unsharded`."""
    spread_entry = dict(entry)
    for slot, whole in zip(handle.slots(number), unsharded.slots(number), strict=True):
        stored = entry.get(slot.name)
        if stored is None or slot.layout == native.OPTIM_LAYOUT_SCALAR:
            continue
        if slot.accumulates:
            spread_entry[slot.name] = spread_like(param, stored)
        elif slot.name == "residual":
            parts = stored.flatten().view(torch.uint8).view(*stored.shape, stored.itemsize)
            shape = (*param.shape, stored.itemsize)
            spread_entry[slot.name] = {"bytes": spread_like(param, parts, shape)}
        else:
            spread_entry[slot.name] = _spread_moment(stored, param, number, handle, slot, whole)
    return spread_entry


def gather(
    state: State, params: Sequence[Tensor], spare: Handle, unsharded: Callable[[], Handle]
) -> None:
    """The reverse, in place, which also cuts up the state of a run that was not sharded.

    Both handles have the options that will be in force, and no state.
    """
    for number, param in enumerate(params):
        entry = state.get(param, {})
        for name, value in entry.items():
            if isinstance(value, Mapping):
                entry[name] = _gather_parts(value, param, number, name, spare)
            elif is_dtensor(param) and type(value) is Tensor:
                packed = value.dtype == torch.uint8 and _slot(spare, number, name) is not None
                whole = _decoded(value, param, number, name, unsharded()) if packed else value
                is_whole = whole.ndim > 0 and whole.shape == param.shape
                entry[name] = cut_for(param, whole) if is_whole else whole
            else:
                entry[name] = shard_for(param, value)


def _spread_moment(
    stored: Tensor, param: Tensor, number: int, handle: Handle, slot: Any, whole: Any
) -> Tensor | dict[str, Tensor]:
    def read_as(form: _forms.Form) -> Tensor:
        if (stored.shape, stored.dtype) == form:
            return stored
        out = torch.empty(form.shape, dtype=form.dtype, device=stored.device)
        native.optim_read_state(handle.c, number, slot.name, view(out, slot.name, writable=True))
        return out

    shard, by_rows = local(param), _rows_hold_whole_blocks(param)
    form = _forms.of_slot(param, slot)
    # A sliver keeps full width, so that is the only one that every rank can give.
    wide = _forms.Form(shard.shape, _forms.wide_dtype(param))
    if whole.layout != native.OPTIM_LAYOUT_PACKED or param.numel() == 0:
        return spread_like(param, read_as(form if by_rows else wide))

    block_bytes = whole.bytes // _blocks.count(param.numel())
    if by_rows:
        codes, units = _blocks.split(read_as(form), block_bytes)
        return {"codes": _spread_rows(param, codes), "units": _spread_rows(param, units)}

    # Room for the worst case: the shortest packed shard, or two blocks that hold 65 elements.
    room = -(-2 * block_bytes // (min(param.numel(), _blocks.BLOCK) + 1))
    packed = torch.zeros((*shard.shape, room), dtype=torch.uint8, device=stored.device)
    if slot.layout == native.OPTIM_LAYOUT_PACKED:
        packed.view(-1)[: slot.bytes] = read_as(form)
    return {
        "values": spread_like(param, read_as(wide)),
        "packed": spread_like(param, packed, (*param.shape, room)),
    }


def _rows_hold_whole_blocks(param: Tensor) -> bool:
    assert is_dtensor(param)
    row_parts = 1
    for size, placement in zip(param.device_mesh.shape, param.placements, strict=True):
        if getattr(placement, "dim", None) in (-1, param.ndim - 1):
            row_parts *= size
    return param.ndim >= 2 and param.shape[-1] % (row_parts * _blocks.BLOCK) == 0


def _spread_rows(param: Tensor, blocks: Tensor) -> Tensor:
    def shape_of(like: Tensor) -> tuple[int, ...]:
        return (*like.shape[:-1], like.shape[-1] // _blocks.BLOCK * blocks.shape[1])

    return spread_like(param, blocks.view(shape_of(local(param))), shape_of(param))


def _gather_parts(
    parts: Mapping[str, Any], param: Tensor, number: int, name: str, spare: Handle
) -> object:
    if parts.keys() == {"bytes"}:
        raw = shard_for(param, parts["bytes"])
        dtype = torch.int16 if raw.shape[-1] == 2 else torch.int8
        return raw.contiguous().view(dtype).squeeze(-1)
    if parts.keys() == {"codes", "units"}:
        codes, units = shard_for(param, parts["codes"]), shard_for(param, parts["units"])
        if codes.shape[:-1] != local(param).shape[:-1]:
            raise ValueError(f"{name} has the rows {[*codes.shape[:-1]]}, unlike its parameter")
        return _blocks.join(codes, units)
    if parts.keys() != {"values", "packed"}:
        return parts  # Other code's.

    values = shard_for(param, parts["values"])
    slot = _slot(spare, number, name)
    if slot is None or slot.layout != native.OPTIM_LAYOUT_PACKED:
        return values
    packed = shard_for(param, parts["packed"]).flatten()[: slot.bytes].clone()
    if len(packed) < slot.bytes:
        return values
    decoded = _decoded(packed, local(param), number, name, spare)
    return packed if torch.equal(decoded, values) else values


def _slot(handle: Handle, number: int, name: str) -> Any:
    return next((slot for slot in handle.slots(number) if slot.name == name), None)


def _decoded(packed: Tensor, like: Tensor, number: int, name: str, spare: Handle) -> Tensor:
    decoded = torch.empty(like.shape, dtype=_forms.wide_dtype(like), device=packed.device)
    native.optim_bind_state(spare.c, number, name, view(packed, name, writable=True))
    native.optim_read_state(spare.c, number, name, view(decoded, name, writable=True))
    native.optim_bind_state(spare.c, number, name, None)
    return decoded
