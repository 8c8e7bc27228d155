"""Keeps the runtime's options and parameters equal to `param_groups`, which anyone may rewrite."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain, groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from liboptim import _native as native
from liboptim._arrays import FLOAT_DTYPES, Placeholder
from liboptim._options import ALL_GROUPS, set_option, unpacked
from liboptim._types import OptionValue
from liboptim.torch import _parking, _signals
from liboptim.torch._dtensors import local
from liboptim.torch._private import is_dtensor
from liboptim.torch._ranks import Ranks
from liboptim.torch._rules import Keys, Values, keys_for, keys_of
from liboptim.torch._slots import Call, Group, Slots, State

_DTYPE_NAMES = {getattr(torch, name): name for name in FLOAT_DTYPES}
_NOTHING = Placeholder((0,))  # For a tensor that cannot be trained, such as an integer or lazy one.


def all_params(groups: Iterable[Group]) -> list[Any]:
    """The tensors of an optimizer's groups, or the ids of a state dict's."""
    return list(chain.from_iterable(group["params"] for group in groups))


def is_capturable(groups: Iterable[Group]) -> bool:
    return any(group.get("capturable") for group in groups)


class _Param(NamedTuple):
    name: str
    group: int
    placeholder: Placeholder


class Sync:
    """Its callers hold the handle's lock."""

    def __init__(self, rule: str, options: Values) -> None:
        self.handle, self.keys, self.ranks = Slots(rule, options), keys_of(rule), Ranks()
        # What the runtime holds: the options of each group, and the parameters.
        self._options: list[Values] = [{}]
        self.capturable: bool | None = None
        self.has_sparse = False  # Whether to look for sparse gradients.
        self._takes_matrices = False
        self._params: list[_Param] = []
        self._layout: list[tuple[int, list[str]]] = []
        self._places: dict[int, tuple[int, int]] = {}  # By id: its number, and that in its group.

    @contextmanager
    def bound(
        self, groups: Sequence[Group], state: State, *, stepping: bool = False, strict: bool = True
    ) -> Iterator[Call]:
        """A call on all parameters. One that is `stepping` checks their shapes itself."""
        self.handle.wait()
        self.push_options(groups, lr=stepping, binds=stepping)
        call = self.call_on(groups, state)
        if self.has_sparse and [*map(id, call.params)] != [*self._places]:
            self._check_rows_stay(call.params)
        with self.handle.serving(call):
            if not (stepping and _layout(groups) == self._layout and self.handle.is_bound(call)):
                self.push_params(call, strict=strict)
            yield call

    def call_on(self, groups: Sequence[Group], state: State) -> Call:
        params = all_params(groups)
        return Call(
            groups, state, params, [*map(local, params)] if self.ranks.has_meshes else params
        )

    def holding_signals(self) -> AbstractContextManager[None]:
        """For a step that may run Python code in its middle: PyTorch's products, or collectives."""
        calls_back = self._takes_matrices or self.ranks.joins_sums
        return _signals.deferred() if calls_back else nullcontext()

    def keys_for(self, group: Mapping[str, Any]) -> Keys:
        return keys_for(group, self.keys.rule)

    @contextmanager
    def bound_alone(self, groups: Sequence[Group], state: State, param: Tensor) -> Iterator[int]:
        """A call on one parameter, whose number it gives. It visits no other, if it can help it."""
        self.handle.wait()
        if not self._is_in_place(groups, param):
            with self.bound(groups, state):
                pass
        (number,) = self.numbers([param])
        self._push_group(self._params[number].group, groups[self._params[number].group], False)
        with self.handle.serving(Call(groups, state, [param], [local(param)], number)) as call:
            if not self.handle.is_bound(call):
                with _signals.deferred():
                    self.handle.bind(call)
            yield number

    def share_norms(self, process_group: Any) -> None:
        self.ranks.chosen = process_group
        self._layout = []  # It tells FSDP1's shards apart, so they are declared again.

    def share_matrices(self, process_group: Any) -> None:
        self.ranks.replicas = process_group
        self._layout = []

    def numbers(self, params: Sequence[Tensor]) -> list[int]:
        if not all(id(param) in self._places for param in params):
            raise ValueError("that tensor is not one of this optimizer's parameters")
        return [self._places[id(param)][0] for param in params]

    def push_options(
        self, groups: Sequence[Group], *, lr: bool = False, binds: bool = False, first: int = 0
    ) -> None:
        """A finished scheduler can leave a negative `lr`, which only a call that uses it minds.

        One that `binds` leaves a capturable optimizer's in its tensor.
        """
        first = min(first, len(self._options))
        if len(self._options) != max(len(groups), 1):
            self._resize(groups)
        if (capturable := is_capturable(groups)) != self.capturable:
            self.handle.set_capturable(capturable)
            self.capturable = capturable
        for number in range(first, len(groups)):
            if groups[number].get("rule") != self._options[number].get("rule"):
                self._change_rule(groups, number)
            is_bound = binds and self._bind_lr(number, groups[number].get("lr"))
            self._push_group(number, groups[number], lr and not is_bound)

    def keep_rates(self, groups: Sequence[Group], loaded: Sequence[Group]) -> None:
        """Gives the loaded groups each tensor that a graph may read `lr` from, refilled."""
        filled: dict[Tensor, OptionValue] = {}
        for own, group in zip(groups, loaded, strict=False):
            if self._is_bindable(own.get("lr")):
                group["lr"] = _refill(own["lr"], float(group["lr"]), filled)

    def _is_bindable(self, lr: object) -> bool:
        return (
            bool(self.capturable)
            and isinstance(lr, Tensor)
            and lr.dtype in (torch.float32, torch.float64)
            and lr.numel() == 1
        )

    def pull_options(self, groups: Sequence[Group], *, hyperparameters: bool) -> None:
        """The reverse, after a load."""
        filled = dict[Tensor, OptionValue]()
        for number, group in enumerate(groups):
            keys = self.keys_for(group)
            given = self.handle.given_options(number, per_group=True)
            held = self._in_force(number, {*group, *given, *keys.pair_of})
            for key, value in held.items():
                if key in keys.kept or (hyperparameters and key not in keys.pair_of):
                    group[key] = _refill(group.get(key), unpacked(key, value), filled)
            for pair, members in keys.pairs.items() if hyperparameters else ():
                olds = zip(group.get(pair, (None, None)), members, strict=True)
                group[pair] = tuple(_refill(old, held[key], filled) for old, key in olds)
            self._options[number] = held

    def given(self) -> list[Values]:
        """The options that the program has set: the whole optimizer's, and then each group's."""
        groups = (self.handle.given_options(n, per_group=True) for n in range(len(self._options)))
        return [self.handle.given_options(ALL_GROUPS, per_group=False), *groups]

    def note_given(self, groups: Iterable[int], keys: Iterable[str]) -> None:
        """The program has set these keys, if only to what they were."""
        for held in (self._options[number] for number in groups if number < len(self._options)):
            given = {*keys}.intersection(held, self.keys.kept)
            held.update(dict.fromkeys(given, math.nan))  # Equal to no value.

    @_signals.deferred()
    def push_params(self, call: Call, *, strict: bool = True) -> None:
        """Adds the parameters again from the first that differs, and binds their state."""
        groups = call.groups
        places = [(n, i) for n, group in enumerate(groups) for i in range(len(group["params"]))]
        placeholders = [*map(_placeholder, call.params)]
        wanted = [*map(_Param, _names(groups), (n for n, _ in places), placeholders)]
        pairs = enumerate(zip(wanted, self._params, strict=False))
        same = next((n for n, (a, b) in pairs if a != b), min(len(wanted), len(self._params)))
        self._keep(call.params[:same])
        for group, members in groupby(wanted[len(self._params) :], key=lambda param: param.group):
            added = list(members)
            names = [param.name for param in added]
            views = native.Tensors([p.placeholder for p in added], False, "parameter", names)
            self.handle.add_params(group, names, views)
            self._params += added
        self._places = {
            id(p): (n, i) for n, (p, (_, i)) in enumerate(zip(call.params, places, strict=True))
        }
        self._declare(call.params, placeholders)
        call.shards = [*map(local, call.params)]
        self.handle.bind(call, strict=strict)
        self._layout = _layout(groups)

    @_signals.deferred()
    def _resize(self, groups: Sequence[Group]) -> None:
        count = max(len(groups), 1)
        if count < len(self._options):
            self._keep(all_params(groups)[: sum(param.group < count for param in self._params)])
            self.handle.remove_groups(count)
            del self._options[count:]
        while len(self._options) < count:  # A file may have set what a new group gets.
            self._options.append(self._in_force(native.optim_add_group(self.handle.c), ()))

    @_signals.deferred()
    def _change_rule(self, groups: Sequence[Group], number: int) -> None:
        """Its parameters are added again, and their state must then be of the new rule."""
        held, keys = self._options[number], self.keys_for(groups[number])
        if self._params:
            self._keep(all_params(groups)[: sum(param.group < number for param in self._params)])
        for key in held.keys() - keys.kept:
            native.optim_unset(self.handle.c, number, key)
            del held[key]
        set_option(self.handle.c, number, "rule", keys.rule)
        self._options[number] = self._in_force(number, held) | {"rule": groups[number].get("rule")}

    def _bind_lr(self, number: int, lr: object) -> bool:
        if self._is_bindable(lr):
            self.handle.bind_lr(number, lr)
            self._options[number].pop("lr", None)  # A step may set it.
        elif number in self.handle.bound_rates:
            self.handle.bind_lr(number, None)
        return number in self.handle.bound_rates

    def _push_group(self, number: int, group: Group, lr: bool) -> None:
        """Sets the options that have changed. One that was deleted returns to its default."""
        held = self._options[number]
        if not lr and "lr" in group:
            group = {key: value for key, value in group.items() if key != "lr"}
            group |= {"lr": held["lr"]} if "lr" in held else {}
        wanted = self.keys_for(group).options_in(group)
        if wanted == held:
            return
        for key in held.keys() - wanted.keys():
            native.optim_unset(self.handle.c, number, key)
            del held[key]
        for key, value in wanted.items():
            if key not in held or held[key] != value:
                set_option(self.handle.c, number, key, value)
                held[key] = value

    def _in_force(self, group: int, named: Iterable[str]) -> Values:
        """The `named` options, and any others that are off their defaults."""
        actual, named = self.handle.options(group, per_group=True), {*named}
        defaults = self.keys_for(actual).defaults
        return {k: v for k, v in actual.items() if k in named or v != defaults[k]}

    def _is_in_place(self, groups: Sequence[Group], param: Tensor) -> bool:
        number, index = self._places.get(id(param), (len(self._params), 0))
        if number >= len(self._params) or len(groups) != len(self._options):
            return False
        _, group, placeholder = self._params[number]
        if groups[group].get("rule") != self._options[group].get("rule"):
            return False
        found = groups[group]["params"][index : index + 1]
        return bool(found) and found[0] is param and _placeholder(param) == placeholder

    def _keep(self, params: list[Tensor]) -> None:
        """The runtime forgets all later parameters."""
        if self.has_sparse:
            self._check_rows_stay(params)
        for param, number in [*self.handle.parked.items()]:
            if number >= len(params) or params[number] is not param:
                _parking.fetch(param)  # It is parked under its number.
        if (first := len(params)) < len(self._params):
            self._layout = []
            self.handle.remove_params(first)
            del self._params[first:]

    def _check_rows_stay(self, params: list[Tensor]) -> None:
        """A window's sparse gradients are not in the state, but under their parameters' numbers."""
        for number, (name, _, _) in enumerate(self._params):
            if native.optim_rows_taken(self.handle.c, number) != native.OPTIM_ROWS_IN_WINDOW:
                continue
            if number >= len(params) or self._places.get(id(params[number]), (-1,))[0] != number:
                raise RuntimeError(
                    f"the param groups have changed while the window holds sparse gradients of "
                    f"parameter {name!r}: undo that, and flush() or discard() first"
                )

    def _declare(self, params: list[Tensor], placeholders: list[Placeholder]) -> None:
        """What is frozen, and what is a shard."""
        frozen, other_bytes = [], 0
        self.ranks.follow(self.handle, params)
        self._takes_matrices = any(table.takes_matrices for table in self.handle.tables)
        for number, (param, part) in enumerate(zip(params, placeholders, strict=True)):
            table = self.handle.tables[number]
            if (table.factors or table.takes_matrices) and param.is_complex():
                raise TypeError(f"{table.rule} does not support complex parameters")
            if part is _NOTHING or (not param.requires_grad and param.grad is None):
                frozen.append(number)
            if part is _NOTHING and not is_lazy(param):
                other_bytes += local(param).numel() * param.itemsize
            if table.takes_matrices:
                native.optim_place_peers(self.handle.c, number, 0, [])
            elements = math.prod((param if is_dtensor(param) else part).shape)
            identity = self.ranks.identify(param, number)
            native.optim_identify(self.handle.c, number, elements, *identity)
        native.optim_declare_frozen(self.handle.c, frozen, other_bytes)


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
    if is_lazy(param) or (name := _DTYPE_NAMES.get(param.dtype.to_real())) is None:
        return _NOTHING
    if is_dtensor(param) and param.is_complex():
        raise TypeError("complex DTensors are not supported")
    return Placeholder((*local(param).shape, *[2] * param.is_complex()), name)
