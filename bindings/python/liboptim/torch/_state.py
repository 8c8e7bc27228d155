"""`optimizer.state` as the memory of the C API's slots."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch
from torch import Tensor

from liboptim import _native as native
from liboptim._arrays import view
from liboptim._handle import Handle

Entry: TypeAlias = dict[str, Any]
State: TypeAlias = dict[Tensor, Entry]

_DTYPES = {
    native.OPTIM_F32: torch.float32,
    native.OPTIM_F64: torch.float64,
    native.OPTIM_BF16: torch.bfloat16,
    native.OPTIM_I16: torch.int16,
    native.OPTIM_I8: torch.int8,
}


def bind(handle: Handle, state: State, params: Sequence[Tensor]) -> native.StateBinding:
    """Points every slot at its tensor. Keep the result for as long as the C API may use them."""
    try:
        return native.StateBinding(handle.c, state, params, handle.names)
    except (TypeError, ValueError):
        for number, param in enumerate(params):
            if isinstance(entry := state.get(param), dict):
                _adopt(entry, handle.slots(number))
    return native.StateBinding(handle.c, state, params, handle.names)


@dataclass
class Outdated:
    """The slots that an update will use, and that exist in another form than it needs."""

    handle: Handle
    binding: native.StateBinding
    slots: list[tuple[int, int, Tensor, Entry]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.slots)

    def convert(self) -> None:
        """One at a time, letting each old tensor go."""
        for number, index, param, entry in self.slots:
            slot = native.optim_get_slot(self.handle.c, number, index)
            move(self.handle, number, param, slot, entry)
            self.binding.hold(number, index, entry[slot.name])


@contextmanager
def provided(
    handle: Handle,
    state: State,
    params: Sequence[Tensor],
    views: native.Tensors,
    grads: native.Tensors | None,
    *,
    updates: bool,
    accumulates: bool = False,
) -> Iterator[Outdated]:
    """Binds the state for a call that takes in `grads`, making the slots that it will use.

    What was made for a call that then failed, or for an update that did not happen, is taken back.
    What is no longer used is dropped once its parameter has been updated. State follows a parameter
    that has moved to another device.
    """
    binding = bind(handle, state, params)
    if misplaced := binding.misplaced(views):
        del binding  # So that each old tensor goes as it is replaced.
        for number, name in misplaced:
            entry = state[params[number]]
            _replace(entry, name, entry[name].to(params[number].device))
        binding = bind(handle, state, params)
    outdated = Outdated(handle, binding)
    made: list[tuple[int, Any]] = []
    unused: list[tuple[int, Any]] = []
    try:
        for number, index in binding.unready(grads, updates, accumulates):
            slot = native.optim_get_slot(handle.c, number, index)
            entry = state.setdefault(params[number], {})
            exists = slot.owner != native.OPTIM_OWNER_NONE
            if not (slot.needed or (slot.accumulates and accumulates)):
                unused.append((number, slot))
            elif exists and not slot.accumulates:
                outdated.slots.append((number, index, params[number], entry))
            else:
                if not exists:
                    made.append((number, slot))
                move(handle, number, params[number], slot, entry)
                binding.hold(number, index, entry[slot.name])
        yield outdated
        made = [(number, slot) for number, slot in made if not slot.accumulates]
    finally:
        handle.keep_until_settled(binding)
        if made or unused:
            handle.settle()  # What stays depends on the outcome. A steady step has neither.
        updated = binding.updated()
        torch.autograd.graph.increment_version(updated)
        if made or unused:
            changed = set(updated)
            _drop(handle, state, params, [(n, s) for n, s in made if params[n] not in changed])
            _drop(handle, state, params, [(n, s) for n, s in unused if params[n] in changed])


def in_window(state: State, param: Tensor) -> bool:
    entry = state.get(param)
    return isinstance(entry, dict) and bool(entry.get("grad_count"))


def is_stale(slot: Any) -> bool:
    return bool(slot.name == "residual" and not slot.needed)


def write(
    handle: Handle, state: State, number: int, param: Tensor, name: str, values: Tensor | float
) -> None:
    """Sets a slot, whose tensor is made if it has none. The state must be bound."""
    if not isinstance(values, Tensor) or (values.ndim == 0 and not values.is_complex()):
        values = empty_scalar().fill_(float(values))  # Counts must be float64.
    handle.write_state(number, name, values)
    slot = next(slot for slot in handle.slots(number) if slot.name == name)
    if slot.owner == native.OPTIM_OWNER_LIBRARY:
        move(handle, number, param, slot, state.setdefault(param, {}))


def write_master(handle: Handle, state: State, number: int, param: Tensor, values: Tensor) -> None:
    """Sets a weight, and the residual that it calls for. The state must be bound."""
    residual = next(slot for slot in handle.slots(number) if slot.name == "residual")
    tensor = allocate(param, residual) if residual.needed else None
    memory = None if tensor is None else view(tensor, "residual", writable=True)
    native.optim_bind_state(handle.c, number, "residual", memory)
    handle.write_master(number, param, values)
    torch.autograd.graph.increment_version(param)
    if tensor is None:
        remove(state.get(param, {}), "residual")
    else:
        _replace(state.setdefault(param, {}), "residual", tensor)


def move(handle: Handle, number: int, param: Tensor, slot: Any, entry: Entry) -> None:
    """Moves a slot into a new tensor in `entry`, of the form that the options call for."""
    tensor = allocate(param, slot)
    native.optim_move_state(handle.c, number, slot.name, view(tensor, slot.name, writable=True))
    _replace(entry, slot.name, tensor)


def remove(entry: Entry, name: str) -> None:
    _retire(entry.pop(name, None))


def _replace(entry: Entry, name: str, tensor: Tensor) -> None:
    _retire(entry.get(name))
    entry[sys.intern(name)] = tensor  # Every step finds such a key by its address alone.


def _retire(old: object) -> None:
    """Work on this stream may yet use a tensor that PyTorch would reuse on the one that made it."""
    if isinstance(old, Tensor) and old.is_cuda:
        old.record_stream(torch.cuda.current_stream(old.device))


def allocate(param: Tensor, slot: Any) -> Tensor:
    if slot.layout == native.OPTIM_LAYOUT_SCALAR:
        return empty_scalar()
    if slot.layout == native.OPTIM_LAYOUT_PACKED:
        return torch.empty(slot.bytes, dtype=torch.uint8, device=param.device)
    return _empty_like(param, _DTYPES[slot.dtype])


def empty_scalar() -> Tensor:
    return torch.empty((), dtype=torch.float64, device="cpu")


def empty_wide(param: Tensor) -> Tensor:
    """Like the parameter, in the dtype that its maths is done in."""
    return _empty_like(param, torch.promote_types(param.dtype.to_real(), torch.float32))


def _empty_like(param: Tensor, dtype: torch.dtype) -> Tensor:
    """In the parameter's memory format, and complex if it is and PyTorch has such a dtype."""
    like = param.detach()
    if param.is_complex():
        if dtype in (torch.float32, torch.float64):
            dtype = dtype.to_complex()
        else:
            like = torch.view_as_real(like)
    return torch.empty_like(like, dtype=dtype)


def _adopt(entry: Entry, slots: list[Any]) -> None:
    """Puts what torch.optim and its tools write into a form that the C API takes."""
    for slot in slots:
        value = entry.get(slot.name)
        if value is None:
            entry.pop(slot.name, None)
        elif slot.layout == native.OPTIM_LAYOUT_SCALAR:
            entry[slot.name] = empty_scalar().fill_(float(value))
    moments = {slot.name for slot in slots if not slot.accumulates} - {"step", "residual"}
    if "step" not in entry and not moments.isdisjoint(entry):
        entry["step"] = empty_scalar().fill_(1)  # torch's SGD counts no steps.


def _drop(
    handle: Handle, state: State, params: Sequence[Tensor], slots: list[tuple[int, Any]]
) -> None:
    for number, slot in slots:
        native.optim_bind_state(handle.c, number, slot.name, None)
        if (param := params[number]) in state:
            remove(state[param], slot.name)
            if not state[param]:
                del state[param]
