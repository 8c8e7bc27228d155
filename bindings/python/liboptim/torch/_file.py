"""Loads a checkpoint file into `optimizer.state`, without a second copy of it."""

import os
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from liboptim import _native as native
from liboptim._types import FilePath
from liboptim.torch import _forms, _state
from liboptim.torch._custody import Entry, Offloaded, State
from liboptim.torch._mirror import Group, Mirror


def load(mirror: Mirror, groups: Sequence[Group], state: State, path: FilePath) -> None:
    """Tensors whose form will stay are overwritten. The rest are replaced one by one."""
    handle, params = mirror.handle, mirror.push_params(groups)
    preview = Mirror.of_given(handle.rule, mirror.given())
    preview.push_params(groups)
    native.optim_load_options(preview.handle.c, os.fsencode(path))
    reused = {
        param: _reusable(state.get(param, {}), param, preview.handle.slots(number))
        for number, param in enumerate(params)
    }
    binding = _state.bind(handle, reused, params)
    native.optim_load(handle.c, os.fsencode(path))
    mirror.pull_options(groups)

    for number, param in enumerate(params):
        entry, overwritten = state.pop(param, {}), reused.pop(param)
        for index, slot in enumerate(handle.slots(number)):
            if not slot.saved or _state.is_stale(slot):
                _state.remove(entry, slot.name)
            elif slot.name in overwritten and slot.ready:
                entry[slot.name] = overwritten[slot.name]
            else:
                binding.hold(number, index, _state.move(handle, number, param, slot, entry))
        if entry:
            state[param] = entry


def _reusable(entry: Entry, param: Tensor, slots: Sequence[Any]) -> Entry:
    def fits(value: object, slot: Any) -> bool:
        if isinstance(value, Offloaded):  # The library replaces its own, once the file is accepted.
            return True
        if not isinstance(value, Tensor) or value.is_meta:
            return False
        is_scalar = slot.layout == native.OPTIM_LAYOUT_SCALAR
        return is_scalar or (value.shape, value.dtype) == _forms.of_slot(param, slot)

    return {slot.name: entry[slot.name] for slot in slots if fits(entry.get(slot.name), slot)}
