"""Keeps the C API's groups and parameters equal to `param_groups`, which anyone may rewrite."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import chain, groupby
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from liboptim import _native as native
from liboptim._arrays import FLOAT_DTYPES, Placeholder
from liboptim._handle import Handle
from liboptim._library import option_keys, options_of
from liboptim._options import ALL_GROUPS, plain, set_option
from liboptim._types import OptionValue
from liboptim.torch._custody import Custodian
from liboptim.torch._dtensors import is_dtensor, local
from liboptim.torch._ranks import Ranks

Group: TypeAlias = dict[str, Any]
Given: TypeAlias = tuple[dict[str, OptionValue], list[dict[str, OptionValue]]]

# How torch.optim picks an implementation. The last two ask for what only PyTorch's operators do.
IMPLEMENTATION_KEYS = ("foreach", "fused", "capturable", "differentiable")

_DTYPE_NAMES = {getattr(torch, name): name for name in FLOAT_DTYPES}
# Stands in for a tensor that cannot be trained, such as an integer or a lazy one.
_NOTHING = Placeholder((0,))
# Other code puts these in groups for its own ends, and no group could mean ours by them.
_EVERYDAY_KEYS = frozenset(("seed", "pin_memory"))
_WHOLE = (
    "it belongs to the whole optimizer (with ZeroRedundancyOptimizer, import that class from "
    "liboptim.torch.distributed)"
)


@cache
def betas_of(rule: str) -> tuple[str, ...]:
    """The options that a param group holds together as `betas`: both or none."""
    pair = ("beta1", "beta2")
    return pair if options_of(rule).keys() >= {*pair} else ()


@cache
def group_keys(rule: str) -> frozenset[str]:
    """The keys of a param group that are options."""
    keys = option_keys(rule, per_group=True)
    return frozenset("betas" if key in betas_of(rule) else key for key in keys)


def kept_keys(rule: str) -> tuple[str, ...]:
    """The keys of a param group that outlast a load, if the program has given them."""
    return option_keys(rule, per_group=True, kept_on_load=True)


def hyperparameters(rule: str) -> frozenset[str]:
    """The real-valued keys of a param group, which every version of torch.optim has written."""
    reals = {key for key, about in options_of(rule).items() if isinstance(about["default"], float)}
    return group_keys(rule) & (reals | {"betas"})


@cache
def _defaults(rule: str) -> Mapping[str, OptionValue]:
    return Handle(rule).options(0, per_group=True)


@cache
def _misplaced_keys(rule: str) -> frozenset[str]:
    return frozenset((*option_keys(rule, per_group=False), *betas_of(rule))) - _EVERYDAY_KEYS


def group_options(rule: str, group: Mapping[str, Any]) -> dict[str, OptionValue]:
    """A group's options as the C API takes them. Its other keys belong to other code."""
    for key in ("capturable", "differentiable"):
        if group.get(key):
            raise ValueError(f"{key}=True is not supported: the step runs outside PyTorch")
    if misplaced := _misplaced_keys(rule).intersection(group):
        key = min(misplaced)
        advice = "give betas" if key in betas_of(rule) else _WHOLE
        raise ValueError(f"{key} is not an option of a param group: {advice}")
    keys = group_keys(rule)
    return plain({key: value for key, value in group.items() if key in keys})


def all_params(groups: Sequence[Group]) -> list[Any]:
    """The tensors of an optimizer's groups, or the ids of a state dict's."""
    return list(chain.from_iterable(group["params"] for group in groups))


def params_outside(groups: Sequence[Group], chosen: Collection[int]) -> list[Tensor]:
    """If no group is chosen, all are."""
    if unknown := [number for number in chosen if not 0 <= number < len(groups)]:
        raise ValueError(f"there is no group {unknown[0]}: the optimizer has {len(groups)}")
    return all_params([group for n, group in enumerate(groups) if chosen and n not in chosen])


class _Param(NamedTuple):
    name: str
    group: int
    placeholder: Placeholder


class Mirror:
    def __init__(self, handle: Custodian) -> None:
        self.handle = handle
        self.ranks = Ranks()
        # What the C API holds: the options set in each group, and the parameters.
        self._options: list[dict[str, OptionValue]] = [{}]
        self._params: list[_Param] = []
        # Quick tests of whether `_params` still holds.
        self._layout: list[tuple[int, list[str]]] = []
        self._types: set[type] = set()
        self._signature: bytes | None = None
        # The parameters to leave out of a call while they have no gradient.
        self.suspects: set[int] = set()

    def push_options(self, groups: Sequence[Group], *, lr: bool = True) -> None:
        """Sets the options that have changed. One that was deleted returns to its default.

        A finished scheduler can leave a negative `lr`, which only a call that uses it should mind.
        """
        c = self.handle.c
        if len(self._options) > (kept := max(len(groups), 1)):
            self._remove_params(sum(param.group < kept for param in self._params))
            self.handle.remove_groups(kept)
            del self._options[kept:]
        while len(self._options) < len(groups):
            self._options.append(self._unexpected(native.optim_add_group(c), {}))
        for number, (group, held) in enumerate(zip(groups, self._options, strict=False)):
            wanted = group_options(self.handle.rule, group)
            if not lr and "lr" in wanted:
                wanted["lr"] = held.get("lr", _defaults(self.handle.rule)["lr"])
            if wanted == held:
                continue
            for key in held.keys() - wanted.keys():
                native.optim_unset(c, number, key)
                del held[key]
            for key, value in wanted.items():
                if key not in held or held[key] != value:
                    set_option(c, number, key, value)
                    held[key] = value

    def pull_options(self, groups: Sequence[Group], **traits: bool) -> None:
        """The reverse, for options with these traits, after the C API has loaded a checkpoint."""
        defaults, betas = _defaults(self.handle.rule), betas_of(self.handle.rule)
        filled: dict[Tensor, OptionValue] = {}
        for number, (group, held) in enumerate(zip(groups, self._options, strict=False)):
            actual = self.handle.options(number, per_group=True, **traits)
            given = self.handle.given_options(number, per_group=True)
            held.update(self._unexpected(number, held))
            for key, value in actual.items():
                if key in betas:
                    held[key] = value
                elif key in group or key in given or value != defaults[key]:
                    group[key], held[key] = _refill(group.get(key), value, filled), value
                else:
                    held.pop(key, None)
            if betas and betas[0] in actual:
                pairs = zip(group.get("betas", (None, None)), betas, strict=True)
                group["betas"] = tuple(_refill(old, actual[key], filled) for old, key in pairs)

    def given(self) -> Given:
        """The options that the program has set: the whole optimizer's, and each group's."""
        groups = [self.handle.given_options(n, per_group=True) for n in range(len(self._options))]
        return self.handle.given_options(ALL_GROUPS, per_group=False), groups

    @classmethod
    def of_given(cls, rule: str, given: Given) -> "Mirror":
        """Of a new handle, to which a load does what it would do to the one that gave them."""
        mirror = cls(Custodian(rule, given[0]))
        mirror.push_options(given[1])
        return mirror

    def note_given(
        self, groups: Sequence[Group], changed: Sequence[Group], keys: Iterable[str]
    ) -> None:
        """The program has set these keys in the `changed` groups, if only to what they were."""
        for group, held in zip(groups, self._options, strict=False):
            if any(group is each for each in changed):
                held.update(dict.fromkeys(held.keys() & keys, math.nan))  # Equal to no value.

    def push_params(self, groups: Sequence[Group]) -> list[Tensor]:
        """Adds the parameters again from the first that differs. Reads no tensor's memory."""
        params = all_params(groups)
        numbers = [number for number, group in enumerate(groups) for _ in group["params"]]
        placeholders = [_placeholder(param) for param in params]
        wanted = list(map(_Param, _names(groups), numbers, placeholders))
        if wanted != self._params:
            pairs = enumerate(zip(wanted, self._params, strict=False))
            shared = min(len(wanted), len(self._params))
            self._replace_params(next((n for n, (a, b) in pairs if a != b), shared), wanted)
        self._declare_frozen(params, placeholders)
        self._declare_shards(params, placeholders)
        self._layout, self._types = _layout(groups), set(map(type, params))
        return params

    def current_params(self, groups: Sequence[Group]) -> list[Tensor]:
        """As `push_params`, but quick: a new shape or dtype is left to `view_params`."""
        params = all_params(groups)
        same = _layout(groups) == self._layout and set(map(type, params)) == self._types
        return params if same else self.push_params(groups)

    def view_params(
        self, groups: Sequence[Group], params: list[Tensor], left_out: Collection[int]
    ) -> native.Tensors:
        viewed: list[Tensor | None] = [*(map(local, params) if self.ranks.has_meshes else params)]
        for number in left_out:
            viewed[number] = None
        views = self.handle.view_params(viewed)
        signature = views.signature()
        if signature != self._signature:
            self.push_params(groups)
            self._signature = signature
        return views

    def _declare_frozen(self, params: list[Tensor], placeholders: list[Placeholder]) -> None:
        frozen, other_bytes = [], 0
        for number, (param, placeholder) in enumerate(zip(params, placeholders, strict=True)):
            if placeholder is _NOTHING:
                frozen.append(number)
                other_bytes += 0 if is_lazy(param) else local(param).numel() * param.itemsize
            elif not param.requires_grad and param.grad is None:
                frozen.append(number)
        native.optim_declare_frozen(self.handle.c, frozen, other_bytes)

    def _declare_shards(self, params: list[Tensor], placeholders: list[Placeholder]) -> None:
        had_meshes = self.ranks.has_meshes
        self.ranks.follow(params)
        if not (had_meshes or self.ranks.has_meshes):
            return
        for number, (param, part) in enumerate(zip(params, placeholders, strict=True)):
            whole = param if is_dtensor(param) else part
            elements, replicas = math.prod(whole.shape), self.ranks.replicas(param)
            native.optim_declare_shard(self.handle.c, number, elements, replicas)

    def _unexpected(self, group: int, held: Mapping[str, OptionValue]) -> dict[str, OptionValue]:
        """Options in force that are neither in `held` nor the rule's defaults: a file set them."""
        expected = {**_defaults(self.handle.rule), **held}
        actual = self.handle.options(group, per_group=True)
        return {key: value for key, value in actual.items() if value != expected[key]}

    def _remove_params(self, first: int) -> None:
        self._layout, self._signature, self.suspects = [], None, set()
        self.handle.remove_params(first)
        del self._params[first:]

    def _replace_params(self, first: int, wanted: list[_Param]) -> None:
        self._remove_params(first)
        for group, members in groupby(wanted[first:], key=lambda param: param.group):
            added = list(members)
            names = [param.name for param in added]
            views = native.Tensors([p.placeholder for p in added], False, "parameter", names)
            self.handle.add_params(group, names, views)
            self._params += added


def _layout(groups: Sequence[Group]) -> list[tuple[int, list[str]]]:
    return [(len(group["params"]), list(group.get("param_names", ()))) for group in groups]


def _names(groups: Sequence[Group]) -> list[str]:
    """torch's names if they tell all parameters apart, or else their numbers."""
    names = [str(name) for group in groups for name in group.get("param_names", ())]
    count = sum(len(group["params"]) for group in groups)
    return names if len(names) == len(set(names)) == count else list(map(str, range(count)))


def _refill(old: object, value: OptionValue, filled: dict[Tensor, OptionValue]) -> object:
    """The value, in the old one's tensor if it was one. Groups may share such a tensor."""
    if not isinstance(old, Tensor) or not isinstance(value, int | float):
        return value
    with torch.no_grad():
        return (old if filled.setdefault(old, value) == value else old.clone()).fill_(value)


def _placeholder(param: Tensor) -> Placeholder:
    if is_lazy(param):
        return _NOTHING
    if is_dtensor(param):
        if param.is_complex():
            raise TypeError("complex DTensors are not supported")
        return _placeholder(local(param))
    if param.is_complex():
        return Placeholder((*param.shape, 2), _DTYPE_NAMES[param.dtype.to_real()])
    if param.dtype in _DTYPE_NAMES:
        return Placeholder(param.shape, _DTYPE_NAMES[param.dtype])
    return _NOTHING
