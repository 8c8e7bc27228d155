"""`optimizer.state` as the memory of the C API's slots."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from liboptim import _native as native
from liboptim._arrays import view
from liboptim._handle import Handle
from liboptim.torch import _parts
from liboptim.torch._custody import Custodian, Entry, Offloaded, State
from liboptim.torch._dtensors import local, shard_for
from liboptim.torch._forms import allocate, empty_scalar, retire


def bind(handle: Custodian, state: State, params: Sequence[Tensor]) -> native.StateBinding:
    """Points every slot at its tensor. Keep the result for as long as the C API may use them."""
    handle.follow(state, params)
    known, handle.bound = handle.bound, None  # Whoever binds may go on to change the slots.
    try:
        return native.StateBinding(handle.c, state, params, handle.names, known)
    except (TypeError, ValueError):
        for number, param in enumerate(params):
            if isinstance(entry := state.get(param), dict):
                _adopt(entry, param, handle.slots(number))
    return native.StateBinding(handle.c, state, params, handle.names, None)


def hand_over(handle: Custodian, state: State, params: Sequence[Tensor]) -> native.StateBinding:
    """As `bind`, once the slots are the library's if it offloads, and tensors if not."""
    binding = bind(handle, state, params)
    offloads = handle.offloads
    if not params or not (offloads or handle.holds_state):
        return binding
    slots = enumerate(handle.slots(0))
    names = [(index, s.name) for index, s in slots if s.layout != native.OPTIM_LAYOUT_SCALAR]
    wrong, moved = Tensor if offloads else Offloaded, False
    for number, param in enumerate(params):
        entry = state.get(param, {})
        for index, name in names:
            if isinstance(entry.get(name), wrong):
                slot = native.optim_get_slot(handle.c, number, index)
                binding.hold(number, index, move(handle, number, param, slot, entry))
                moved = True
    return bind(handle, state, params) if moved else binding


@dataclass
class Outdated:
    """The slots that an update will use, and that exist in another form than it needs."""

    handle: Custodian
    binding: native.StateBinding
    slots: list[tuple[int, int, Tensor, Entry]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.slots)

    def convert(self) -> None:
        """One at a time, letting each old tensor go."""
        for number, index, param, entry in self.slots:
            slot = native.optim_get_slot(self.handle.c, number, index)
            self.binding.hold(number, index, move(self.handle, number, param, slot, entry))


@contextmanager
def provided(
    handle: Custodian,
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
    binding = hand_over(handle, state, params)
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
        unready = binding.unready(grads, updates, accumulates)
        handle.bound = None if unready else binding.fingerprint()
        # A slot at a time, which puts the counts side by side in memory. Every step reads them all.
        for number, index in sorted(unready, key=itemgetter(1)):
            slot = native.optim_get_slot(handle.c, number, index)
            entry = state.setdefault(params[number], {})
            exists = slot.owner != native.OPTIM_OWNER_NONE
            if not (slot.needed or (slot.accumulates and accumulates)):
                unused.append((number, slot))
            elif exists and not slot.accumulates:
                if slot.owner == native.OPTIM_OWNER_CALLER:  # The library converts its own.
                    outdated.slots.append((number, index, params[number], entry))
            else:
                if not exists:
                    made.append((number, slot))
                binding.hold(number, index, move(handle, number, params[number], slot, entry))
        yield outdated
        made = [(number, slot) for number, slot in made if not slot.accumulates]
    finally:
        handle.keep_until_settled(binding)
        tidy = partial(_tidy, binding, state, params, made, unused) if made or unused else None
        if handle.running:
            handle.after_run = tidy
        else:
            if tidy is not None:  # A steady step has nothing to tidy, and so does not wait.
                tidy(handle)
            torch.autograd.graph.increment_version(binding.updated())


def _tidy(
    binding: native.StateBinding,
    state: State,
    params: Sequence[Tensor],
    made: list[tuple[int, Any]],
    unused: list[tuple[int, Any]],
    handle: Handle,
) -> None:
    handle.settle()  # What stays depends on the outcome.
    changed = set(binding.updated())
    _drop(handle, state, params, [(n, s) for n, s in made if params[n] not in changed])
    _drop(handle, state, params, [(n, s) for n, s in unused if params[n] in changed])


def in_window(state: State, param: Tensor) -> bool:
    entry = state.get(param)
    return isinstance(entry, dict) and bool(entry.get("grad_count"))


def complete(handle: Custodian, state: State, params: Sequence[Tensor]) -> None:
    """Makes the slots that the open window's update will. The state must be bound."""
    for number, param in enumerate(params):
        if not in_window(state, param):
            continue
        for slot in handle.slots(number):
            if slot.needed and slot.owner == native.OPTIM_OWNER_NONE:
                move(handle, number, param, slot, state[param])


def is_stale(slot: Any) -> bool:
    return bool(slot.name == "residual" and not slot.needed)


def write(
    handle: Custodian, state: State, number: int, param: Tensor, name: str, values: Tensor | float
) -> None:
    """Sets a slot, whose tensor is made if it has none. The state must be bound."""
    values = shard_for(param, values)
    if not isinstance(values, Tensor) or (values.ndim == 0 and not values.is_complex()):
        values = empty_scalar().fill_(float(values))  # Counts must be float64.
    handle.write_state(number, name, values)
    slot = next(slot for slot in handle.slots(number) if slot.name == name)
    if slot.owner == native.OPTIM_OWNER_LIBRARY:
        move(handle, number, param, slot, state.setdefault(param, {}))


def write_master(
    handle: Custodian, state: State, number: int, param: Tensor, values: Tensor
) -> None:
    """Sets a weight, and the residual that it calls for. The state must be bound."""
    residual = next(slot for slot in handle.slots(number) if slot.name == "residual")
    if residual.owner == native.OPTIM_OWNER_CALLER:  # It may be of an earlier width.
        native.optim_bind_state(handle.c, number, "residual", None)
    handle.write_master(number, local(param), shard_for(param, values))
    torch.autograd.graph.increment_version(param)
    if residual.needed:
        move(handle, number, param, residual, state.setdefault(param, {}))
    else:
        remove(state.get(param, {}), "residual")


def move(handle: Custodian, number: int, param: Tensor, slot: Any, entry: Entry) -> Tensor | None:
    """Moves a slot to where the options call for, in their form. Returns its tensor, if any."""
    if slot.layout != native.OPTIM_LAYOUT_SCALAR and handle.offloads:
        _replace(entry, slot.name, handle.take(number, param, slot.name))
        return None
    tensor = allocate(param, slot)
    native.optim_move_state(handle.c, number, slot.name, view(tensor, slot.name, writable=True))
    handle.note_replaced(number, slot.name, tensor)
    _replace(entry, slot.name, tensor)
    return tensor


def remove(entry: Entry, name: str) -> None:
    retire(entry.pop(name, None))


def _replace(entry: Entry, name: str, tensor: Tensor | Offloaded) -> None:
    retire(entry.get(name))
    entry[sys.intern(name)] = tensor  # Every step finds such a key by its address alone.


def _adopt(entry: Entry, param: Tensor, slots: list[Any]) -> None:
    """Puts what torch.optim and its tools write into a form that the C API takes."""
    nested = _parts.nest(entry)
    entry.clear()
    entry.update(nested)
    for slot in slots:
        value = entry.get(slot.name)
        if value is None:
            entry.pop(slot.name, None)
        elif isinstance(value, Offloaded) and slot.owner != native.OPTIM_OWNER_LIBRARY:
            entry[slot.name] = value.tensor()
        elif slot.layout == native.OPTIM_LAYOUT_SCALAR:
            entry[slot.name] = empty_scalar().fill_(float(value))
        else:
            entry[slot.name] = shard_for(param, value)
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
