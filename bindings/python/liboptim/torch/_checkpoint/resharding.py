"""Sharded state in a state dict: DTensors whose shapes do not depend on the number of ranks.

torch.distributed.checkpoint would keep one rank's copy of a plain tensor, and can only cut a
DTensor along its axes. Packed moments have none, so they take one of two forms:

  codes, units    If no block crosses a row. Any other cut of the rows is just as exact.
  values, packed  Otherwise: decoded, beside the bytes. Those are used if they still decode to the
                  values, which they do not once the cut has changed.

A residual is bytes, along one more axis, since neither NCCL nor gloo can gather int16.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from liboptim import _native as native
from liboptim._arrays import view
from liboptim.torch import _forms
from liboptim.torch._blocks import BLOCK, block_count, join_blocks, split_blocks
from liboptim.torch._dtensors import cut_for, local, shard_for, spread_like
from liboptim.torch._private import is_dtensor
from liboptim.torch._rules import SlotTable
from liboptim.torch._slots import Entry, Slots


def spread(entry: Entry, param: Tensor, number: int, handle: Slots) -> Entry:
    """The state must be bound. All ranks agree on the forms, since they go by the whole tensor."""
    entry, table = dict(entry), handle.tables[number]
    for index, slot in enumerate(handle.slots(number)):
        if (stored := entry.get(slot.name)) is None or slot.name in table.scalars:
            continue
        if slot.name in table.factors:
            entry[slot.name] = spread_like(table.like(param, slot.name), stored)
        elif slot.name == "residual":
            parts = stored.flatten().view(torch.uint8).view(*stored.shape, stored.itemsize)
            entry[slot.name] = {"bytes": spread_like(param, parts, (*param.shape, stored.itemsize))}
        else:
            entry[slot.name] = _spread_moment(stored, param, handle, number, index)
    return entry


def gather(entry: Entry, owner: Tensor, table: SlotTable) -> Entry:
    """The reverse, which also cuts up whole tensors, in any form."""
    for name, value in entry.items():
        param = table.like(owner, name)
        tensors = value.values() if isinstance(value, Mapping) else [value]
        is_whole = is_dtensor(param) and all(type(each) is Tensor for each in tensors)
        if isinstance(value, Mapping):
            shape = (param if is_whole else local(param)).shape
            value = _join_parts(value, param, shape, table.rule, name)
        if is_whole and type(value) is Tensor:
            if value.dtype == torch.uint8 and name in {*table.moments, "grad_sum"}:
                value = _decoded(value, param.shape, table.rule, name)
            entry[name] = (
                cut_for(param, value) if value.ndim > 0 and value.shape == param.shape else value
            )
        else:
            entry[name] = shard_for(param, value)
    return entry


def _spread_moment(stored: Tensor, param: Tensor, handle: Slots, number: int, index: int) -> object:
    slot = native.optim_get_slot(handle.c, number, index)

    def read_as(outline: Tensor) -> Tensor:
        if (stored.shape, stored.dtype) == (outline.shape, outline.dtype):
            return stored
        out = torch.empty_like(outline, device=stored.device)
        native.optim_read_state(handle.c, number, slot.name, view(out, slot.name, writable=True))
        return out

    # A sliver keeps full width, so that is the only one that every rank can give.
    own, wide, by_rows = handle.outline(param, slot), _forms.outline(param), _rows_are_blocks(param)
    sizes = _block_bytes(
        handle.tables[number].rule, slot.name, native.optim_whole_bits(handle.c, number, index)
    )
    if (block_bytes := sum(sizes)) == 0 or param.numel() == 0:
        return spread_like(param, read_as(own if by_rows and block_bytes == 0 else wide))
    if by_rows:
        codes, units = split_blocks(read_as(own), *sizes)
        return {"codes": _spread_rows(param, codes), "units": _spread_rows(param, units)}

    room = _room(param, block_bytes)
    packed = torch.zeros((*wide.shape, room), dtype=torch.uint8, device=stored.device)
    if own.dtype == torch.uint8:
        packed.view(-1)[: len(own)] = read_as(own)
    return {
        "values": spread_like(param, read_as(wide)),
        "packed": spread_like(param, packed, (*param.shape, room)),
    }


def _block_bytes(rule: str, name: str, bits: int) -> list[int]:
    """Of its codes, and of its unit."""
    return [native.optim_block_bytes(rule, name, bits, component) for component in (0, 1)]


def _room(param: Tensor, block_bytes: int) -> int:
    """For each element, at worst: the shortest packed shard, or two blocks for 65 elements."""
    return -(-2 * block_bytes // (min(param.numel(), BLOCK) + 1))


def _rows_are_blocks(param: Any) -> bool:
    row_parts = 1
    for size, placement in zip(param.device_mesh.shape, param.placements, strict=True):
        if getattr(placement, "dim", None) in (-1, param.ndim - 1):
            row_parts *= size
    return bool(param.ndim >= 2 and param.shape[-1] % (row_parts * BLOCK) == 0)


def _spread_rows(param: Tensor, blocks: Tensor) -> Tensor:
    def shape_of(like: Tensor) -> tuple[int, ...]:
        return (*like.shape[:-1], like.shape[-1] // BLOCK * blocks.shape[1])

    return spread_like(param, blocks.view(shape_of(local(param))), shape_of(param))


def _join_parts(
    parts: Mapping[str, Any], param: Tensor, shape: torch.Size, rule: str, name: str
) -> Any:
    """Of so much of the parameter. The runtime tells the format of packed bytes by their size."""
    shards = {key: shard_for(param, part) for key, part in parts.items()}
    if parts.keys() == {"bytes"}:
        raw = shards["bytes"]
        return raw.contiguous().view(torch.int16 if raw.shape[-1] == 2 else torch.int8).squeeze(-1)
    if parts.keys() == {"codes", "units"}:
        if (rows := shards["codes"].shape[:-1]) != shape[:-1]:
            raise ValueError(f"{name} has the rows {[*rows]}, unlike its parameter")
        return join_blocks(shards["codes"], shards["units"])
    if parts.keys() != {"values", "packed"}:
        return parts  # Other code's.

    values, packed = shards["values"], shards["packed"]
    for block_bytes in (sum(_block_bytes(rule, name, bits)) for bits in (8, 4)):
        size = block_bytes * block_count(values.numel())
        if packed.shape[-1] == _room(param, block_bytes) and size <= packed.numel():
            own = packed.flatten()[:size].clone()
            if torch.equal(_decoded(own, values.shape, rule, name).to(values.dtype), values):
                return own
    return values


def _decoded(packed: Tensor, shape: torch.Size, rule: str, name: str) -> Tensor:
    decoded = torch.empty(shape, dtype=torch.float32, device=packed.device)
    native.optim_recode(rule, name, view(packed, name), view(decoded, name, writable=True))
    return decoded
