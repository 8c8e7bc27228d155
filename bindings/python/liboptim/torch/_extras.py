"""What a state dict holds beside torch's own: the scaler, the window, and the rest.

It is one string in the first param group. torch.distributed.checkpoint drops any other key of a
state dict, and would refuse an older checkpoint over a key that a nested dict had since gained.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from liboptim import _native as native
from liboptim._handle import Handle
from liboptim._options import ALL_GROUPS
from liboptim._types import CheckpointError
from liboptim.torch._custody import Entry
from liboptim.torch._dtensors import is_dtensor
from liboptim.torch._mirror import Group

KEY = "liboptim"
Extras: TypeAlias = dict[str, Any]


def get(handle: Handle, *, local: bool = False) -> Extras:
    """All that is neither in the groups nor in the state; if `local`, the machine's options too."""
    only = {} if local else {"saved": True}
    return {
        "options": handle.options(ALL_GROUPS, per_group=False, **only),
        "progress": native.optim_get_progress(handle.c),
    }


def restore(handle: Handle, extras: Extras | None) -> None:
    """A state dict of torch.optim's has none. Then the scaler and statistics go on, if they can."""
    if extras is None:
        handle.discard()
        try:
            native.optim_get_progress(handle.c)
        except RuntimeError:  # A step broke off, and only new progress lets the next one start.
            native.optim_set_progress(handle.c, get(Handle(handle.rule))["progress"])
        return
    # Only those that differ, since one that is set may outlast a later checkpoint's.
    held = handle.options(ALL_GROUPS, per_group=False)
    saved = extras["options"].items()
    handle.set_options(ALL_GROUPS, {k: v for k, v in saved if (k, v) not in held.items()})
    native.optim_set_progress(handle.c, extras["progress"])


def put_in(groups: Sequence[Group], extras: Extras) -> None:
    for group in groups[:1]:
        group[KEY] = json.dumps(extras)


def found_in(groups: Sequence[Group]) -> Extras | None:
    text = groups[0].get(KEY) if groups else None
    if text is None:
        return None
    try:
        extras = json.loads(text)
        return {"marks": {}, **extras, "options": {**extras["options"]}}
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
