"""What a state dict holds beside torch's own: the scaler, the window, and the rest.

It is one string in the first param group. torch.distributed.checkpoint drops any other key of a
state dict, and would refuse an older checkpoint over a key that a nested dict had since gained.
"""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, cast

import torch
from torch import Tensor

from liboptim import _native as native
from liboptim._handle import Handle
from liboptim._options import plain
from liboptim._types import CheckpointError
from liboptim.torch._custody import Entry
from liboptim.torch._dtensors import is_dtensor
from liboptim.torch._mirror import Group, Mirror, kept_keys

KEY = "liboptim"
Extras: TypeAlias = dict[str, Any]


def get(handle: Handle) -> Extras:
    """It has the groups' options too, since a distributed checkpoint restores only the keys that
    the loader's groups have."""
    return cast(Extras, json.loads(native.optim_get_settings(handle.c)))


def restore(mirror: Mirror, groups: Sequence[Group], extras: Extras | None) -> None:
    """Loads the options of saved `groups`, and leaves in them those that are then in force.

    A state dict of torch.optim's has no extras. Then the scaler and the statistics go on.
    """
    rule, settings = mirror.handle.rule, extras or {}
    saved = list(settings.get("groups", ()))
    if len(saved) != (count := mirror.handle.group_count()):
        saved = [{}] * count
    for number, group in enumerate(groups):
        own = plain({key: group[key] for key in kept_keys(rule) if key in group})
        saved[number] = saved[number] | {k: None if v == math.inf else v for k, v in own.items()}
    native.optim_load_settings(mirror.handle.c, json.dumps({**settings, "groups": saved}))
    mirror.pull_options(groups, kept_on_load=True)


def put_in(groups: Sequence[Group], extras: Extras) -> None:
    for group in groups[:1]:
        group[KEY] = json.dumps(extras)


def found_in(groups: Sequence[Group]) -> Extras | None:
    text = groups[0].get(KEY) if groups else None
    if text is None:
        return None
    try:
        extras = json.loads(text)
        return {"marks": {}, **extras, "progress": extras["progress"]}
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise CheckpointError(f'the state dict\'s "{KEY}" is damaged: {error!r}') from error


def marks_of(
    entries: Mapping[Any, Any], ids: Sequence[Any], params: Sequence[Tensor]
) -> dict[str, Any]:
    """By parameter's number, what its tensors cannot tell once other code has handled them."""
    return {
        str(number): marks
        for number, (id_, param) in enumerate(zip(ids, params, strict=True))
        if isinstance(entry := entries.get(id_), dict) and (marks := _marks(entry, param))
    }


def _marks(entry: Entry, param: Tensor) -> dict[str, Any]:
    marks: dict[str, Any] = {}
    if not is_dtensor(param) and any(_dtype(value) == torch.uint8 for value in entry.values()):
        marks["shape"] = list(param.shape)
    if "residual" in entry:
        marks["residual"] = str(_dtype(entry["residual"]))
    if entry.get("grad_count"):
        marks["in_window"] = True
    return marks


def check_marks(marks: Mapping[str, Any], entry: Entry, param: Tensor, name: str) -> None:
    """torch.distributed.checkpoint loads just the tensors that the loader has, in its dtypes."""
    if marks.get("shape", list(param.shape)) != list(param.shape):
        raise ValueError(
            f"parameter {name} has the shape {list(param.shape)}, but its state {marks['shape']}"
        )
    dtype = _dtype(entry.get("residual"))
    if dtype is not None and marks.get("residual", str(dtype)) != str(dtype):
        raise ValueError(
            f"the residual of parameter {name} was saved as {marks['residual']}, and has been cast "
            f"to {dtype}: give this optimizer the master_bits of the one that saved"
        )
    if entry and marks.get("in_window") and "grad_sum" not in entry:
        raise ValueError(
            f"the accumulated gradient of parameter {name} has been dropped: give this optimizer "
            "the accumulation_steps of the one that saved"
        )


def _dtype(value: object) -> torch.dtype | None:
    return value.dtype if isinstance(value, Tensor) else None
