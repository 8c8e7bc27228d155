"""What a state dict holds beside torch's own: the options, the scaler, the window, and the rest.

It is one string in the first param group. torch.distributed.checkpoint drops any other key of a
state dict, restores only the keys that the loader's groups have, and would refuse an older
checkpoint over a key that a nested dict had since gained.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from liboptim._types import CheckpointError
from liboptim.torch._private import is_dtensor

KEY = "liboptim"
Settings: TypeAlias = dict[str, Any]


def put_in(state_dict: Mapping[str, Any], settings: Settings, params: Mapping[Any, Tensor]) -> None:
    """With marks, by each parameter's number, of what its tensors cannot tell once other code has
    handled them. `params` are by their ids."""
    entries = ((state_dict["state"].get(id_), param) for id_, param in params.items())
    marks = {str(n): _marks(*each) for n, each in enumerate(entries) if isinstance(each[0], dict)}
    for group in state_dict["param_groups"][:1]:
        group[KEY] = json.dumps({**settings, "marks": {n: m for n, m in marks.items() if m}})


def found_in(groups: Sequence[Mapping[str, Any]]) -> Settings:
    """Empty if torch.optim wrote the groups."""
    if (text := groups[0].get(KEY) if groups else None) is None:
        return {}
    try:
        settings = json.loads(text)
        return {"marks": {}, **settings, "progress": settings["progress"]}
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise CheckpointError(f'the state dict\'s "{KEY}" is damaged: {error!r}') from error


def _marks(entry: Any, param: Tensor) -> dict[str, Any]:
    dtypes = {key: getattr(value, "dtype", None) for key, value in entry.items()}
    marks: dict[str, Any] = {}
    if not is_dtensor(param) and torch.uint8 in dtypes.values():
        marks["shape"] = list(param.shape)
    if "residual" in entry:
        marks["residual"] = str(dtypes["residual"])
    if entry.get("grad_count"):
        marks["in_window"] = True
    return marks


def check_entry(settings: Settings, number: int, entry: Mapping[Any, Any], param: Tensor) -> None:
    """torch.optim casts what it loads, and a distributed checkpoint fills just the loader's."""
    marks, count = settings.get("marks", {}).get(str(number), {}), entry.get("grad_count")
    if not settings and ("grad_sum" in entry or count is not None):
        raise ValueError(
            f'it has accumulators, but the first param group has lost the key "{KEY}": keep that '
            "key, or use export_state_dict()"
        )
    if isinstance(count, Tensor) and count.dtype != torch.float64 and count > 0:
        raise ValueError(
            "it has an open window, but torch.optim has handled it since: give torch.optim "
            "export_state_dict(), which leaves the window out"
        )
    if marks.get("shape", list(param.shape)) != list(param.shape):
        raise ValueError(f"it has the shape {list(param.shape)}, but its state {marks['shape']}")
    dtype = getattr(entry.get("residual"), "dtype", torch.float32)
    if not dtype.is_floating_point and marks.get("residual", str(dtype)) != str(dtype):
        raise ValueError(
            f"its residual was saved as {marks['residual']}, and has been cast to {dtype}: give "
            "this optimizer the master_bits of the one that saved"
        )
    if entry and marks.get("in_window") and "grad_sum" not in entry:
        raise ValueError(
            "its accumulated gradient has been dropped: give this optimizer the "
            "accumulation_steps of the one that saved"
        )
