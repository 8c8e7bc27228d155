"""State dicts."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from liboptim import _native as native
from liboptim._handle import Handle
from liboptim._types import CheckpointError
from liboptim.torch import _extras, _forms, _parts, _resharding, _state
from liboptim.torch._custody import Custodian, State
from liboptim.torch._dtensors import is_dtensor, spread_like
from liboptim.torch._mirror import (
    IMPLEMENTATION_KEYS,
    Group,
    Mirror,
    all_params,
    group_keys,
    hyperparameters,
)


def finish(
    handle: Handle, groups: Sequence[Group], state_dict: dict[str, Any], entries: dict[Any, Any]
) -> None:
    """Makes torch's state dict ours, with these entries. Sharded state must be bound."""
    ids, params = all_params(state_dict["param_groups"]), all_params(groups)
    extras = {**_extras.get(handle), "marks": _extras.marks_of(entries, ids, params)}
    unsharded = cache(lambda: _unsharded(handle, groups))
    for number, (id_, param) in enumerate(zip(ids, params, strict=True)):
        if is_dtensor(param) and isinstance(entry := entries.get(id_), dict):
            entries[id_] = _resharding.spread(entry, param, number, handle, unsharded())
    for id_ in entries.keys() & ids:
        if isinstance(entries[id_], dict):
            entries[id_] = _parts.flatten(entries[id_], handle)
    state_dict["state"] = entries
    state_dict["param_groups"] = _built_in(state_dict["param_groups"])
    _extras.put_in(state_dict["param_groups"], extras)


def read_state_dict(
    mirror: Mirror, groups: Sequence[Group], state_dict: Mapping[str, Any]
) -> tuple[list[Group], State, _extras.Extras | None]:
    """The saved groups, state and extras as they will be loaded, tried out on a spare optimizer.

    If the handle offloads, the state still has the saved tensors, for the library to copy.
    """
    rule, saved_groups = mirror.handle.rule, state_dict["param_groups"]
    check_sizes(saved_groups, groups)
    extras = _extras.found_in(saved_groups)
    merged = [
        _merge_group(rule, own, saved, complete=extras is not None)
        for own, saved in zip(groups, saved_groups, strict=True)
    ]
    _check_order(saved_groups, groups)
    params = dict(zip(all_params(saved_groups), all_params(groups), strict=True))
    state: State = {
        params[id_]: _parts.nest(entry)
        for id_, entry in state_dict["state"].items()
        if id_ in params
    }
    _fit_foreign(state, has_extras=extras is not None)

    whole, own = mirror.given()
    trial = Mirror.of_given(rule, ({**whole, "offload": None}, own))
    try:
        in_force = [dict(group) for group in merged]
        _extras.restore(trial, in_force, extras)
        trial.push_options(in_force, lr=False)
        ordered = trial.push_params(groups)
        unsharded = cache(lambda: _unsharded(trial.handle, groups))
        _resharding.gather(state, ordered, trial.handle, unsharded)
        for number, (param, name) in enumerate(zip(ordered, trial.handle.names, strict=True)):
            marks = {} if extras is None else extras["marks"].get(str(number), {})
            _extras.check_marks(marks, state.get(param, {}), param, name)
        _copy_state(trial.handle, state, ordered, only_scalars=mirror.handle.offloads)
    except CheckpointError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise CheckpointError(f"the state dict does not fit this optimizer: {error}") from error
    return merged, state, extras


def check_sizes(saved: Sequence[Group], own: Sequence[Group]) -> None:
    sizes = [[len(group["params"]) for group in each] for each in (saved, own)]
    if sizes[0] != sizes[1]:
        raise CheckpointError(
            f"the state dict has groups of sizes {sizes[0]}, and this optimizer {sizes[1]}"
        )


def export(
    handle: Custodian, state_dict: Mapping[str, Any], groups: Sequence[Group]
) -> dict[str, Any]:
    """`state_dict` as torch.optim would have written it. The state must be bound."""
    params, device = all_params(groups), "cpu" if handle.offloads else None
    state = dict(state_dict["state"])
    for number, id_ in enumerate(all_params(state_dict["param_groups"])):
        slots = handle.slots(number)
        window = {slot.name for slot in slots if slot.accumulates}
        entry = _parts.nest(state.pop(id_, {})) | read_state(handle, number, params[number], device)
        entry = {key: value for key, value in entry.items() if key not in {*window, "residual"}}
        for name in _scalar_names(slots) & entry.keys():
            entry[name] = entry[name].float()
        if entry and entry.get("step") != 0:  # torch's SGD goes by whether there is any.
            state[id_] = entry
    return {"state": state, "param_groups": [*map(_without_extras, state_dict["param_groups"])]}


def read_state(
    handle: Handle, number: int, param: Tensor, device: str | None = None
) -> dict[str, Tensor]:
    def allocate(scalar: bool) -> Tensor:
        return _forms.empty_scalar() if scalar else _forms.empty_wide(param, device)

    copies = handle.read_state(number, allocate)
    scalars = _scalar_names(handle.slots(number))
    return {k: v if k in scalars else spread_like(param, v) for k, v in copies.items()}


def _scalar_names(slots: Sequence[Any]) -> set[str]:
    return {slot.name for slot in slots if slot.layout == native.OPTIM_LAYOUT_SCALAR}


def _unsharded(handle: Handle, groups: Sequence[Group]) -> Handle:
    """A spare optimizer for whole tensors, which is the same on every rank."""

    def whole(param: Tensor) -> Tensor:
        return torch.empty(param.shape, dtype=param.dtype, device="meta")

    spare = Mirror.of_given(handle.rule, ({}, [{} for _ in groups]))
    _extras.restore(spare, [], _extras.get(handle))
    spare.push_params([{"params": [*map(whole, group["params"])]} for group in groups])
    return spare.handle


def _built_in(value: Any) -> Any:
    """Without the lists and numbers of config libraries and NumPy, which a safe load refuses."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {key: _built_in(each) for key, each in value.items()}
    if isinstance(value, Sequence | np.ndarray) and not isinstance(value, str | bytes):
        items = value.tolist() if isinstance(value, np.ndarray) else [*map(_built_in, value)]
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, str):
        return str.__str__(value)
    return next((kind(value) for kind in (bool, int, float) if isinstance(value, kind)), value)


def _check_order(saved: Sequence[Group], own: Sequence[Group]) -> None:
    """State goes by position, unless a distributed checkpoint has matched it by name already."""
    then, now = (
        [n for group in each for n in group.get("param_names", ())] for each in (saved, own)
    )
    by_position = all(isinstance(id_, int) for id_ in all_params(saved))
    if by_position and then != now and sorted(then) == sorted(now):
        was, is_ = next(pair for pair in zip(then, now, strict=True) if pair[0] != pair[1])
        raise CheckpointError(
            f"the state dict has parameter {was!r} where this optimizer has {is_!r}: give the "
            "parameters in the order in which they were saved"
        )


def _without_extras(group: Group) -> Group:
    return {key: value for key, value in group.items() if key != _extras.KEY}


def _fit_foreign(state: State, *, has_extras: bool) -> None:
    """For state that has been through other code."""
    for entry in state.values():
        if not has_extras and ("grad_sum" in entry or "grad_count" in entry):
            raise CheckpointError(
                f"the state dict has accumulators, but its first param group has lost the key "
                f'"{_extras.KEY}"; keep that key, or use export_state_dict()'
            )
        count = entry.get("grad_count")
        if isinstance(count, Tensor) and count.dtype != torch.float64 and count > 0:
            raise CheckpointError(
                "the state dict has an open window, but torch.optim has handled it since; "
                "give torch.optim export_state_dict(), which leaves the window out"
            )
        if isinstance(residual := entry.get("residual"), Tensor) and residual.is_floating_point():
            del entry["residual"]  # torch.optim cast it, and has not kept it up to date.


def _merge_group(rule: str, own: Group, saved: Group, *, complete: bool) -> Group:
    """`complete` says that an option which `saved` lacks was at its default, not unknown."""
    if missing := ", ".join(sorted(hyperparameters(rule) - saved.keys())):
        raise CheckpointError(f"the state dict lacks {missing}, so it is not of the rule {rule!r}")
    known = {key: own[key] for key in group_keys(rule) if key in own and not complete}
    never_loaded = (*IMPLEMENTATION_KEYS, _extras.KEY)
    kept = {key: own[key] for key in never_loaded if key in own}
    return known | {k: v for k, v in saved.items() if k not in never_loaded} | kept


def _copy_state(
    handle: Custodian, state: State, params: Sequence[Tensor], *, only_scalars: bool
) -> None:
    """Replaces each slot by a tensor of its own, of the width and memory format that we keep."""
    slots = handle.slots(0) if params else []
    scalars = _scalar_names(slots)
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
