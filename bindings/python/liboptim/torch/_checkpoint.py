"""State dicts."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from liboptim import _native as native
from liboptim._handle import Handle
from liboptim._options import ALL_GROUPS
from liboptim._types import CheckpointError
from liboptim.torch import _forms, _state
from liboptim.torch._custody import Custodian, State
from liboptim.torch._mirror import (
    IMPLEMENTATION_KEYS,
    Group,
    Mirror,
    all_params,
    group_keys,
    hyperparameters,
    width_keys,
)

KEY = "liboptim"  # Of what a state dict holds beside torch's "state" and "param_groups".


def get_extras(handle: Handle, *, local: bool = False) -> dict[str, Any]:
    """All that is neither in the groups nor in the state; if `local`, the machine's options too."""
    only = {} if local else {"saved": True}
    return {
        "options": handle.options(ALL_GROUPS, per_group=False, **only),
        "progress": native.optim_get_progress(handle.c),
    }


def set_extras(handle: Handle, extras: Mapping[str, Any]) -> None:
    # Only those that differ, since one that is set may outlast a later checkpoint's.
    held = handle.options(ALL_GROUPS, per_group=False)
    saved = extras["options"].items()
    handle.set_options(ALL_GROUPS, {k: v for k, v in saved if (k, v) not in held.items()})
    native.optim_set_progress(handle.c, extras["progress"])


def set_no_extras(handle: Handle) -> None:
    """For a state dict of torch.optim's. The scaler and the statistics go on, if they can."""
    handle.discard()
    try:
        native.optim_get_progress(handle.c)
    except RuntimeError:  # A step broke off, and only new progress lets the next one start.
        native.optim_set_progress(handle.c, get_extras(Handle(handle.rule))["progress"])


def with_own_governor(handle: Handle, state_dict: dict[str, Any]) -> dict[str, Any]:
    """An optimizer that has a power budget keeps it, as it keeps its widths."""
    kept, extras = handle.kept_options(), state_dict.get(KEY)
    if not kept or not isinstance(extras, dict) or "options" not in extras:
        return state_dict
    return {**state_dict, KEY: {**extras, "options": {**extras["options"], **kept}}}


def packed_shapes(state_dict: Mapping[str, Any], groups: Sequence[Group]) -> dict[int, list[int]]:
    """The shapes that packed state stands for, which its bytes cannot tell."""
    ids = all_params(state_dict["param_groups"])
    return {
        id_: list(param.shape)
        for id_, param in zip(ids, all_params(groups), strict=True)
        if any(map(_is_packed, state_dict["state"].get(id_, {}).values()))
    }


def read_state_dict(
    rule: str, groups: Sequence[Group], state_dict: Mapping[str, Any], *, offloads: bool
) -> tuple[list[Group], State]:
    """The saved groups and state as they will be loaded, tried out on a spare optimizer.

    For one that `offloads`, the state still has the saved tensors, for the library to copy.
    """
    saved_groups, extras = state_dict["param_groups"], state_dict.get(KEY)
    sizes = [[len(group["params"]) for group in each] for each in (saved_groups, groups)]
    if sizes[0] != sizes[1]:
        raise CheckpointError(
            f"the state dict has groups of sizes {sizes[0]}, and this optimizer {sizes[1]}"
        )
    merged = [
        _merge_group(rule, own, saved, complete=extras is not None)
        for own, saved in zip(groups, saved_groups, strict=True)
    ]
    params = dict(zip(all_params(saved_groups), all_params(groups), strict=True))
    state: State = {
        params[id_]: dict(entry) for id_, entry in state_dict["state"].items() if id_ in params
    }
    if extras is None:
        _fit_foreign(state)

    trial = Mirror(Custodian(rule))
    try:
        trial.push_options(merged, lr=False)
        trial.handle.check_options()
        if extras is not None:
            set_extras(trial.handle, extras)  # First, since a governor has a say in the widths.
        _copy_state(trial.handle, state, trial.push_params(groups), only_scalars=offloads)
        if extras is not None:
            _check_shapes(extras["shapes"], params)
    except (KeyError, TypeError, ValueError) as error:
        raise CheckpointError(f"the state dict does not fit this optimizer: {error}") from error
    return merged, state


def export(
    handle: Custodian, state_dict: Mapping[str, Any], groups: Sequence[Group]
) -> dict[str, Any]:
    """`state_dict` as torch.optim would have written it. The state must be bound."""
    params, device = all_params(groups), "cpu" if handle.offloads else None
    state = dict(state_dict["state"])
    for number, id_ in enumerate(all_params(state_dict["param_groups"])):
        slots = handle.slots(number)
        window = {slot.name for slot in slots if slot.accumulates}
        entry = state.pop(id_, {}) | read_state(handle, number, params[number], device)
        entry = {key: value for key, value in entry.items() if key not in {*window, "residual"}}
        for slot in slots:
            if slot.layout == native.OPTIM_LAYOUT_SCALAR and slot.name in entry:
                entry[slot.name] = entry[slot.name].float()
        if entry:
            state[id_] = entry
    return {"state": state, "param_groups": state_dict["param_groups"]}


def read_state(
    handle: Handle, number: int, param: Tensor, device: str | None = None
) -> dict[str, Tensor]:
    return handle.read_state(
        number, lambda scalar: _forms.empty_scalar() if scalar else _forms.empty_wide(param, device)
    )


def _fit_foreign(state: State) -> None:
    """For state that has been through other code, which kept none of our extras."""
    for entry in state.values():
        if "grad_sum" in entry or "grad_count" in entry:
            raise CheckpointError(
                f'the state dict has accumulators but has lost its "{KEY}" key, as under '
                "torch.distributed.checkpoint; keep that key, or use export_state_dict()"
            )
        if isinstance(residual := entry.get("residual"), Tensor) and residual.is_floating_point():
            del entry["residual"]  # torch.optim cast it, and has not kept it up to date.


def _merge_group(rule: str, own: Group, saved: Group, *, complete: bool) -> Group:
    """`complete` says that an option which `saved` lacks was at its default, not unknown."""
    if missing := ", ".join(sorted(hyperparameters(rule) - saved.keys())):
        raise CheckpointError(f"the state dict lacks {missing}, so it is not of the rule {rule!r}")
    known = {key: own[key] for key in group_keys(rule) if key in own and not complete}
    kept = {key: own[key] for key in (*width_keys(rule), *IMPLEMENTATION_KEYS) if key in own}
    return known | {k: v for k, v in saved.items() if k not in IMPLEMENTATION_KEYS} | kept


def _copy_state(
    handle: Custodian, state: State, params: Sequence[Tensor], *, only_scalars: bool
) -> None:
    """Replaces each slot by a tensor of its own, of the width and memory format that we keep."""
    slots = handle.slots(0) if params else []
    scalars = {slot.name for slot in slots if slot.layout == native.OPTIM_LAYOUT_SCALAR}
    others = {slot.name for slot in slots} - scalars
    for param, entry in state.items():
        for key, value in entry.items():
            if isinstance(value, Tensor) and not (only_scalars and key in others):
                entry[key] = value.to("cpu" if key in scalars else param.device)
    binding = _state.bind(handle, state, params)
    for number, param in enumerate(params):
        entry, slots = state.get(param, {}), handle.slots(number)
        _check_rule(entry, slots)
        for slot in slots:
            if _state.is_stale(slot):
                entry.pop(slot.name, None)
            elif slot.name in entry and not (only_scalars and slot.name in others):
                _state.move(handle, number, param, slot, entry)
    del binding  # It kept the saved tensors alive while they were read.


def _check_rule(entry: Mapping[str, Any], slots: Sequence[Any]) -> None:
    """A moment may be missing, or a tensor be other code's, but both at once mean another rule."""
    names = {slot.name for slot in slots}
    unknown = [
        key for key, value in entry.items() if isinstance(value, Tensor) and key not in names
    ]
    wanted = [s.name for s in slots if s.needed and not s.accumulates and s.name != "residual"]
    missing = [name for name in wanted if name not in entry]
    if unknown and missing and "step" in entry:
        raise ValueError(f"its state has {unknown[0]} but no {missing[0]}")


def _check_shapes(shapes: Mapping[int, list[int]], params: Mapping[Any, Tensor]) -> None:
    for id_, shape in shapes.items():
        if id_ in params and list(params[id_].shape) != list(shape):
            raise ValueError(
                f"parameter {id_} has the shape {list(params[id_].shape)}, but its state {shape}"
            )


def _is_packed(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype == torch.uint8
