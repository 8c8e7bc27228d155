"""Loads a checkpoint file into `optimizer.state`, without a second copy of it."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from liboptim import _native as native
from liboptim._types import FilePath
from liboptim.torch import _state
from liboptim.torch._custody import Entry, Offloaded, State
from liboptim.torch._mirror import WIDTH_KEYS, Group, Mirror

_DTYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.bfloat16: "BF16",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
}


def load(mirror: Mirror, groups: Sequence[Group], state: State, path: FilePath) -> None:
    """Tensors of the form that the file has are overwritten. The rest are replaced one by one."""
    handle, params = mirror.handle, mirror.push_params(groups)
    header = _read_header(path, len(params))
    reused = {
        param: _same_in_file(state.get(param, {}), name, header)
        for param, name in zip(params, handle.names, strict=True)
    }
    binding = _state.bind(handle, reused, params)
    native.optim_load(handle.c, os.fsencode(path))

    own = mirror.without_inherited(groups)
    mirror.pull_options(groups, _widths(header, handle.names, own))
    mirror.note_inherited(groups, own)
    mirror.push_options(groups)

    for number, param in enumerate(params):
        entry, overwritten = state.pop(param, {}), reused.pop(param)
        for index, slot in enumerate(handle.slots(number)):
            if slot.owner == native.OPTIM_OWNER_NONE or _state.is_stale(slot):
                _state.remove(entry, slot.name)
            elif slot.name in overwritten and slot.ready:
                entry[slot.name] = overwritten[slot.name]
            else:
                binding.hold(number, index, _state.move(handle, number, param, slot, entry))
        if entry:
            state[param] = entry


def _read_header(path: FilePath, param_count: int) -> dict[str, Any]:
    """The safetensors header. It is empty for a bad file, whose fault optim_load() will name."""
    limit = (8 << 20) + (64 << 10) * param_count  # More than optim_load() accepts.
    if os.path.isfile(path):
        with suppress(OSError, ValueError, RecursionError), open(path, "rb") as file:
            size = int.from_bytes(file.read(8), "little")
            if size <= limit and isinstance(header := json.loads(file.read(size)), dict):
                return header
    return {}


def _same_in_file(entry: Entry, name: str, header: dict[str, Any]) -> Entry:
    same: Entry = {}
    for slot, value in entry.items():
        saved = header.get(f"{name}.{slot}")
        if isinstance(value, Offloaded):  # The library replaces its own, once the file is accepted.
            same[slot] = value
        elif isinstance(saved, dict) and isinstance(value, Tensor) and not value.is_meta:
            real = torch.view_as_real(value) if value.is_complex() else value
            if (saved.get("dtype"), saved.get("shape")) == (_DTYPES.get(real.dtype), [*real.shape]):
                same[slot] = value
    return same


def _widths(header: dict[str, Any], names: list[str], own: Sequence[Group]) -> list[dict[str, int]]:
    """Each group's own widths, or else the file's. To the C API, all that we pushed are its own."""
    saved_groups = json.loads(header["__metadata__"]["groups"])
    saved_params = json.loads(header["__metadata__"]["params"])
    options = {param["name"]: saved_groups[param["group"]] for param in saved_params}
    widths, first = [], 0
    for group in own:
        known = (options[names[first]] if group["params"] else {}) | group
        widths.append({key: known[key] for key in WIDTH_KEYS if key in known})
        first += len(group["params"])
    return widths
