"""Keeps `optimizer.state` and the runtime's slots the same tensors.

Before a call, what other code has put in the state is bound. During it, the runtime alone decides
which slots exist and in what form, and asks an allocator for memory. After it, what it has retired
is published in the state.
"""

import sys
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from liboptim import _native as native
from liboptim._arrays import view
from liboptim._handle import Handle
from liboptim._options import ALL_GROUPS, get_option
from liboptim.torch import _forms, _private
from liboptim.torch._checkpoint.parts import nest
from liboptim.torch._disk import on_disk
from liboptim.torch._dtensors import local, shard_for
from liboptim.torch._lent_grads import LentGrad, check_since_begun
from liboptim.torch._products import multiply
from liboptim.torch._rules import SlotTable, slots_of
from liboptim.torch._state_tensor import Offloaded, StateTensor, Stored, plain, stored_of

Group: TypeAlias = dict[str, Any]
Entry: TypeAlias = dict[Any, Any]
State: TypeAlias = dict[Tensor, Entry]


@dataclass
class Call:
    """On `params`, of which the first is the handle's parameter number `first`."""

    groups: Sequence[Group]
    state: State
    params: list[Tensor]
    shards: list[Tensor]
    first: int = 0
    survey: native.TorchState | None = None
    grads: Sequence[Any] = ()

    def param(self, number: int) -> Tensor:
        return self.params[number - self.first]


@dataclass
class _Unshared:
    """A tensor that nothing else has, and that `deepcopy` so need not bring into memory."""

    tensor: Tensor

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.tensor

    def __reduce__(self) -> tuple[Any, ...]:
        return torch.detach, (self.tensor,)


class Slots(Handle):
    _call: Call | None = None  # The one under way.
    lent_grads: Sequence[LentGrad] = ()
    _last: Call | None = None  # It keeps its tensors alive until its outcome is known.
    after_call: Callable[[Sequence[Group], State], None] | None = None  # Once its work is over.

    def __init__(self, rule: str, options: Mapping[str, Any]) -> None:
        super().__init__(rule, options)
        self.parked: dict[Tensor, int] = {}  # With their numbers.
        self._allocator = native.TorchAllocator(self.c, _private.modes_off)
        self._fingerprints = array("Q")  # Of each parameter's state as it was bound, or 0.
        self._counts: dict[tuple[int, str], Tensor | None] = {}
        self._offloaded: WeakValueDictionary[tuple[int, str], Stored] = WeakValueDictionary()
        self.tables: list[SlotTable] = []  # By parameter.
        self._slot_names: tuple[str, ...] = ()  # Those of all their rules.
        self._slots = [native.TorchSlots(())]  # A survey may still use an earlier one.
        self.use_products("cuda", "bfloat16", multiply)

    def set_capturable(self, capturable: bool) -> None:
        self.set_options(ALL_GROUPS, {"capturable": capturable})
        self._fingerprints = array("Q", [0] * len(self.names))  # Binding again keeps the counts.

    def add_params(self, group: int, names: Sequence[str], params: native.Tensors) -> None:
        super().add_params(group, names, params)
        table = slots_of(self.rule_of(group))
        self.tables += [table] * len(names)
        self._fingerprints.extend([0] * len(names))
        if new := tuple(name for name in table.names if name not in self._slot_names):
            self._slot_names += new
            self._slots.append(native.TorchSlots(self._slot_names))

    def remove_params(self, first: int) -> None:
        self._let_go(key for key in self._offloaded if key[0] >= first)
        super().remove_params(first)
        del self._fingerprints[first:], self.tables[first:]

    def wait(self) -> None:
        super().wait()
        if self._last is not None or self._call is not None:
            with self.lock:
                self._publish(self._last or self._call)
                self._last = None

    def advance(self, milliseconds: float) -> bool:
        if is_over := super().advance(milliseconds):
            self._publish(self._last)
        return is_over

    def wait_for(self, group: int) -> None:
        super().wait_for(group)
        self.lent_grads = [each for each in self.lent_grads if each.group > group]

    def discard(self) -> None:
        super().discard()
        self.lent_grads = ()

    def _end_run(self) -> None:
        if not self.running:
            return
        super()._end_run()
        lent, self.lent_grads = self.lent_grads, ()
        check_since_begun(lent)

    @contextmanager
    def serving(self, call: Call) -> Iterator[Call]:
        """For what may change the slots. A signal's handler can begin one call within another."""
        outer, self._call = self._call, call
        try:
            self._survey(call)
            yield call
        finally:
            self._call, self._last, call.grads = outer, call, ()
            self._allocator.serve(outer.survey if outer else None)
            if call.survey is not None:
                call.survey.drop_entries()
            self._publish(call)
            if not self.pending:
                self._last = None

    def is_bound(self, call: Call) -> bool:
        assert call.survey is not None
        known = self._fingerprints[call.first : call.first + len(call.params)]
        return call.survey.fingerprints() == known.tobytes()

    def bind(self, call: Call, *, strict: bool = True) -> None:
        """Whatever state has changed. Unless `strict`, what does not fit is left out."""
        changed = {}
        for number, fingerprint in enumerate(self._survey(call), call.first):
            if fingerprint != self._fingerprints[number]:
                self._fingerprints[number] = 0
                changed[number] = call.state.get(call.param(number), {})
        keys = product(changed, self._slot_names)
        self._let_go(key for key in keys if not self._holds(*key, changed[key[0]].get(key[1])))
        bound = [n for n, entry in changed.items() if self._bind(n, call.param(n), entry, strict)]
        now = self._survey(call) if bound else ()
        for number in bound:
            self._fingerprints[number] = now[number - call.first]

    def adopt(
        self, entry: Entry, param: Tensor, table: SlotTable, number: int = -1
    ) -> dict[str, Tensor]:
        """Puts what other code has written into forms that the runtime takes, and returns their
        memory. A slot that is offloaded, and in its place, has none."""
        if any("." in str(key) for key in entry):
            nested = nest(entry, table.names)
            entry.clear()
            entry.update(nested)
        if isinstance(residual := entry.get("residual"), Tensor) and residual.is_floating_point():
            del entry["residual"]  # torch.optim has cast it, and does not keep it up to date.
        if entry.get("step") is None and any(entry.get(name) is not None for name in table.moments):
            entry["step"] = 1  # torch's SGD counts no steps.
        memory = {}
        for name in table.names:
            if (value := entry.get(name)) is None:
                entry.pop(name, None)
            elif name in table.scalars:
                entry[name] = memory[name] = _as_scalar(name, value)
            elif not self._holds(number, name, value):
                shard = shard_for(table.like(param, name), value)
                entry[name], memory[name] = _as_slot((table.rule, name), shard, param)
        return memory

    def outline(self, param: Tensor, slot: object) -> Tensor:
        """Without memory: a slot as the options would store it, or else as its maths is done."""
        wide = _forms.outline(param)
        return wide if slot is None else self._allocator.make_slot(wide, slot, True)

    def snapshots(self, entries: Mapping[Any, Any], *, for_copy: bool = False) -> dict[Any, Any]:
        """Entries with each slot as it is stored. If any is offloaded all are copies, so that the
        counts stay in step. Without a window, the sums hold nothing, and are left out."""
        window = native.optim_get_window(self.c)
        idle = ("grad_sum", "grad_count") if (window.length, window.count) == (1, 0) else ()
        copies = self._copy({key: s for key, s in self._offloaded.items() if key[1] not in idle})

        def as_stored(value: object) -> object:
            if (stored := stored_of(value)) in copies:
                return _Unshared(copies[stored]) if for_copy else copies[stored]
            data = stored.data if stored and isinstance(stored.data, Tensor) else plain(value)
            return data.clone() if copies and isinstance(data, Tensor) else data

        return {
            key: {k: as_stored(v) for k, v in entry.items() if k not in idle}
            if isinstance(entry, dict)
            else entry
            for key, entry in entries.items()
        }

    def room_for(self, outlines: Sequence[Tensor], device: Any) -> Iterator[Tensor]:
        """For copies of slots, to be filled one by one: in a file if the slots are."""
        if outlines and get_option(self.c, ALL_GROUPS, "offload") == "disk":
            return on_disk(outlines, get_option(self.c, ALL_GROUPS, "offload_dir"))
        return (torch.empty_like(each, device=device) for each in outlines)

    def _survey(self, call: Call) -> Sequence[int]:
        survey = native.TorchState(
            self._slots[-1], call.state, call.params, call.shards, call.first
        )
        call.survey = survey
        self._allocator.serve(survey)
        return array("Q", survey.fingerprints())

    def _keep_count(self, number: int, name: str, count: Tensor | None) -> None:
        """The runtime writes to it when it catches up with a graph, even if `state` has lost it."""
        if self.replayable and name in self.tables[number].scalars:
            self._counts[number, name] = count

    def _holds(self, number: int, name: str, value: object) -> bool:
        stored = stored_of(value)
        return stored is not None and stored is self._offloaded.get((number, name))

    def _bind(self, number: int, param: Tensor, entry: Entry, strict: bool) -> bool:
        table = self.tables[number]
        names = [name for name in table.names if (number, name) not in self._offloaded]
        try:
            if others := [n for n in self._slot_names if n in entry and n not in table.names]:
                raise ValueError(
                    f"it has {others[0]}, which {table.rule} lacks: delete a parameter's state "
                    "when you change its rule"
                )
            _drop_leftovers(entry, param)
            memory = self.adopt(entry, param, table, number)
            for name in names:
                tensor = view(memory[name], name, writable=True) if name in memory else None
                native.optim_bind_state(self.c, number, name, tensor)
                self._keep_count(number, name, memory.get(name))
                if name in memory and name not in table.scalars and _is_shared(memory[name]):
                    native.optim_declare_shared(self.c, number, name)
        except (TypeError, ValueError) as error:
            for name in names:  # Their memory may be gone.
                native.optim_bind_state(self.c, number, name, None)
            if strict:
                raise type(error)(f"the state of {self.names[number]!r}: {error}") from None
            return False
        return True

    def _publish(self, call: Call | None) -> None:
        """It can be interrupted anywhere, and done again."""
        if call is None:
            return
        if changed := self._allocator.take_changed(call.params):
            torch.autograd.graph.increment_version(changed)
        if self.running:
            return
        for number, slot_name, owner, tensor in self._allocator.retired():
            param, table, name = call.param(number), self.tables[number], sys.intern(slot_name)
            self._fingerprints[number] = 0
            if old := self._offloaded.pop((number, name), None):
                old.data = None
            entry = call.state.setdefault(param, {})
            _forms.retire(getattr(stored_of(entry.get(name)), "data", entry.get(name)))
            if owner == native.OPTIM_OWNER_CALLER:
                entry[name] = _as_slot((table.rule, name), tensor, param)[0]
                self._keep_count(number, name, tensor)
            elif owner == native.OPTIM_OWNER_LIBRARY:
                slot = native.optim_get_slot(self.c, number, table.names.index(name))
                like = self.outline(param, slot if name == "residual" else None)
                stored = Stored((table.rule, name), like, param.device, (self, number))
                self._offloaded[number, name], entry[name] = stored, Offloaded(stored)
            else:
                entry.pop(name, None)
                if not entry:
                    call.state.pop(param, None)
        self._allocator.clear()
        if self.after_call is not None:
            self.after_call(call.groups, call.state)

    def _let_go(self, keys: Iterable[tuple[int, str]]) -> None:
        """Before offloaded slots go. A stand-in that other code still has keeps the values."""
        alive = {key: stored for key in keys if (stored := self._offloaded.get(key))}
        for key, copy in zip(alive, self._copy(alive).values(), strict=True):
            self._offloaded.pop(key).data = copy

    def _copy(self, offloaded: Mapping[tuple[int, str], Stored]) -> dict[Stored, Tensor]:
        outlines = []
        for (number, name), stored in offloaded.items():
            slot = native.optim_get_slot(self.c, number, self.tables[number].names.index(name))
            # One that is yet to change its width is decoded, which loses nothing.
            outlines.append(self.outline(stored.outline, slot if slot.ready else None))
        pairs = zip(offloaded.values(), self.room_for(outlines, "cpu"), strict=True)
        return {stored: stored.copy_to(tensor) for stored, tensor in pairs}


def _as_slot(slot: tuple[str, str], value: Any, param: Tensor) -> tuple[Tensor, Tensor]:
    """What stands for it in the state, and its memory."""
    value = value.tensor if isinstance(value, _Unshared) else value
    if type(value) is Tensor and value.dtype != torch.uint8:
        value = value.to_dense() if value.is_sparse else value  # As torch's SGD keeps it.
        return value, value
    like, stored = _forms.outline(param), stored_of(value)
    if stored is not None and isinstance(data := stored.data, Tensor):
        fits = (stored.slot, stored.outline.shape) == (slot, like.shape)
        if data.dtype == torch.uint8 and fits and stored.key is data:
            return value, data
        value = data if fits or data.dtype != torch.uint8 else value
    if getattr(value := plain(value), "dtype", None) == torch.uint8:
        return StateTensor(Stored(slot, like, value.device, value)), value
    return value, value


def _is_shared(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.untyped_storage().is_shared()


def _drop_leftovers(entry: Entry, param: Tensor) -> None:
    """Code that resizes a parameter knows only torch's slots. These two can start afresh."""
    for name in ("residual",) if entry.get("grad_count") else ("residual", "grad_sum"):
        value = entry.get(name)
        if isinstance(value, Tensor) and value.shape not in (param.shape, local(param).shape):
            del entry[name]


def _as_scalar(name: str, value: Any) -> Tensor:
    if isinstance(value, Tensor) and value.is_cpu:
        if value.numel() == 1 and value.dtype in (torch.float32, torch.float64):
            return value
        if _is_shared(value):  # Each process would count in a copy of its own.
            raise TypeError(f"a shared {name} must be one float32 or float64, not {value.dtype}")
    return _forms.scalar(float(value))
