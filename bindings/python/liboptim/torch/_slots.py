"""Keeps `optimizer.state` and the runtime's slots the same tensors.

Before a call, what other code has put in the state is bound. During it, the runtime alone decides
which slots exist and in what form, and asks an allocator for memory. After it, what it has retired
is published in the state.
"""

import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from liboptim import _native as native
from liboptim._arrays import Placeholder, view
from liboptim._handle import Handle
from liboptim._options import ALL_GROUPS, get_option
from liboptim.torch import _forms, _private
from liboptim.torch._checkpoint.parts import nest
from liboptim.torch._dtensors import local, shard_for
from liboptim.torch._parking import Parking
from liboptim.torch._state_tensor import Offloaded, StateTensor, Stored, plain, stored_of

Entry: TypeAlias = dict[Any, Any]
State: TypeAlias = dict[Tensor, Entry]
_UNKNOWN = bytes(8)  # As a parameter's fingerprint.


@dataclass
class Call:
    """On `params`, of which the first is the handle's parameter number `first`."""

    state: State
    params: list[Tensor]
    shards: list[Tensor]
    first: int = 0
    survey: native.TorchState | None = None
    grads: Sequence[Any] = ()


class LentGrad(NamedTuple):
    """One that a begun step, or `apply`, has yet to read."""

    group: int
    grad: object
    version: int | None
    is_own: bool  # Whether it was its parameter's `.grad`.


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

    def __init__(self, rule: str, options: Mapping[str, Any]) -> None:
        super().__init__(rule, options)
        self.parking = Parking()
        self._allocator = native.TorchAllocator(self.c, _private.modes_off)
        self._fingerprints = bytearray()  # Of each parameter's state, as it was bound.
        self._counts: dict[tuple[int, str], Tensor | None] = {}
        self._offloaded: dict[tuple[int, str], weakref.ref[Stored]] = {}
        self.add_params(0, [""], view(Placeholder(()), ""))  # Only a parameter has slots.
        slots = self.slots(0)
        self.remove_params(0)
        self.slot_names = tuple(sys.intern(slot.name) for slot in slots)
        self._slots = native.TorchSlots(self.slot_names)
        self.scalars = {slot.name for slot in slots if slot.layout == native.OPTIM_LAYOUT_SCALAR}
        self.moments = {slot.name for slot in slots if not slot.accumulates} - {"step", "residual"}

    @property
    def offloads(self) -> bool:
        return get_option(self.c, ALL_GROUPS, "offload") is not None

    def set_capturable(self, capturable: bool) -> None:
        self.set_options(ALL_GROUPS, {"capturable": capturable})
        self._fingerprints[:] = bytes(len(self._fingerprints))  # Binding again keeps the counts.

    def add_params(self, group: int, names: Sequence[str], params: native.Tensors) -> None:
        super().add_params(group, names, params)
        self._fingerprints += _UNKNOWN * len(names)

    def remove_params(self, first: int) -> None:
        self._let_go([key for key in self._offloaded if key[0] >= first])
        super().remove_params(first)
        del self._fingerprints[_place(first).start :]

    def wait(self) -> None:
        super().wait()
        if self._last is not None or self._call is not None:
            with self.lock:
                self._publish(self._last or self._call)
                self._last = None

    def wait_for(self, group: int) -> None:
        super().wait_for(group)
        self.lent_grads = [each for each in self.lent_grads if each.group > group]

    def grads_have_changed(self) -> bool:
        return any(_private.version_of(each.grad) != each.version for each in self.lent_grads)

    def discard(self) -> None:
        super().discard()
        self.lent_grads = ()

    def _end_run(self) -> None:
        if not self.running:
            return
        super()._end_run()
        changed, self.lent_grads = self.grads_have_changed(), ()
        if changed:
            raise RuntimeError(
                "a gradient changed while a begun step was reading it, so the weights may be "
                "wrong: call zero_grad() or wait() before the next backward pass"
            )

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
        known = slice(_place(call.first).start, _place(call.first + len(call.params)).start)
        return call.survey.fingerprints() == self._fingerprints[known]

    def bind(self, call: Call, *, strict: bool = True) -> None:
        """Whatever state has changed. Unless `strict`, what does not fit is left out."""
        now, changed = self._survey(call), {}
        for number, param in enumerate(call.params, call.first):
            if now[_place(number - call.first)] != self._fingerprints[_place(number)]:
                self._fingerprints[_place(number)] = _UNKNOWN
                changed[number] = call.state.get(param, {})
        keys = [
            (n, name) for n in changed for name in self.slot_names if (n, name) in self._offloaded
        ]
        self._let_go([key for key in keys if not self._holds(*key, changed[key[0]].get(key[1]))])
        bound = [
            n
            for n, entry in changed.items()
            if self._bind(n, call.params[n - call.first], entry, strict)
        ]
        now = self._survey(call) if bound else now
        for number in bound:
            self._fingerprints[_place(number)] = now[_place(number - call.first)]

    def adopt(self, entry: Entry, param: Tensor, number: int = -1) -> dict[str, Tensor]:
        """Puts what other code has written into forms that the runtime takes, and returns their
        memory. A slot that is offloaded, and in its place, has none."""
        if any("." in str(key) for key in entry):
            nested = nest(entry, self.slot_names)
            entry.clear()
            entry.update(nested)
        if isinstance(residual := entry.get("residual"), Tensor) and residual.is_floating_point():
            del entry["residual"]  # torch.optim has cast it, and does not keep it up to date.
        if entry.get("step") is None and any(entry.get(name) is not None for name in self.moments):
            entry["step"] = 1  # torch's SGD counts no steps.
        memory = {}
        for name in self.slot_names:
            if (value := entry.get(name)) is None:
                entry.pop(name, None)
            elif name in self.scalars:
                entry[name] = memory[name] = _as_scalar(name, value)
            elif not self._holds(number, name, value):
                entry[name], memory[name] = self._as_slot(name, shard_for(param, value), param)
        return memory

    def snapshots(self, entries: Mapping[Any, Any], *, for_copy: bool = False) -> dict[Any, Any]:
        """Entries with each slot as it is stored. If any is offloaded all are copies, so that the
        counts stay in step."""
        keys = [key for key, stored in self._offloaded.items() if stored() is not None]
        copies = self._copy(keys)

        def as_stored(value: object) -> object:
            if (stored := stored_of(value)) in copies:
                return _Unshared(copies[stored]) if for_copy else copies[stored]
            data = (
                stored.data
                if stored is not None and isinstance(stored.data, Tensor)
                else plain(value)
            )
            return data.clone() if copies and isinstance(data, Tensor) else data

        return {
            key: {k: as_stored(v) for k, v in entry.items()} if isinstance(entry, dict) else entry
            for key, entry in entries.items()
        }

    def _survey(self, call: Call) -> bytes:
        survey = native.TorchState(self._slots, call.state, call.params, call.shards, call.first)
        call.survey = survey
        self._allocator.serve(survey)
        return survey.fingerprints()

    def _keep_count(self, number: int, name: str, count: Tensor | None) -> None:
        """The runtime writes to it when it catches up with a graph, even if `state` has lost it."""
        if self.replayable and name in self.scalars:
            self._counts[number, name] = count

    def _holds(self, number: int, name: str, value: object) -> bool:
        stored = stored_of(value)
        return (
            stored is not None
            and isinstance(stored.data, tuple)
            and (stored.data, stored.slot[1]) == ((self, number), name)
        )

    def _bind(self, number: int, param: Tensor, entry: Entry, strict: bool) -> bool:
        names = [name for name in self.slot_names if (number, name) not in self._offloaded]
        try:
            _drop_leftovers(entry, param)
            memory = self.adopt(entry, param, number)
            for name in names:
                tensor = view(memory[name], name, writable=True) if name in memory else None
                native.optim_bind_state(self.c, number, name, tensor)
                self._keep_count(number, name, memory.get(name))
                if name in memory and name not in self.scalars and _is_shared(memory[name]):
                    native.optim_declare_shared(self.c, number, name)
        except (TypeError, ValueError) as error:
            for name in names:  # Their memory may be gone.
                native.optim_bind_state(self.c, number, name, None)
            if strict:
                raise type(error)(f"the state of {self.names[number]!r}: {error}") from None
            return False
        return True

    def _as_slot(self, name: str, value: Any, param: Tensor) -> tuple[Tensor, Tensor]:
        """What stands for it in the state, and its memory."""
        value = value.tensor if isinstance(value, _Unshared) else value
        if type(value) is Tensor and value.dtype != torch.uint8:
            return value, value
        like, stored = _forms.outline(param), stored_of(value)
        if stored is not None and isinstance(data := stored.data, Tensor):
            fits = (stored.slot, stored.outline.shape) == ((self.rule, name), like.shape)
            if data.dtype == torch.uint8 and fits and stored.key is data:
                return value, data
            value = data if fits or data.dtype != torch.uint8 else value
        if getattr(value := plain(value), "dtype", None) == torch.uint8:
            return StateTensor(Stored((self.rule, name), like, value.device, value)), value
        return value, value

    def _publish(self, call: Call | None) -> None:
        """It can be interrupted anywhere, and done again."""
        if call is None:
            return
        if changed := self._allocator.take_changed(call.params):
            torch.autograd.graph.increment_version(changed)
        if self.running:
            return
        for number, index, owner, tensor in self._allocator.retired():
            param, name = call.params[number - call.first], self.slot_names[index]
            self._fingerprints[_place(number)] = _UNKNOWN
            if old := self._offloaded.pop((number, name), lambda: None)():
                old.data = None
            entry = call.state.setdefault(param, {})
            _forms.retire(getattr(stored_of(entry.get(name)), "data", entry.get(name)))
            if owner == native.OPTIM_OWNER_CALLER:
                entry[name] = self._as_slot(name, tensor, param)[0]
                self._keep_count(number, name, tensor)
            elif owner == native.OPTIM_OWNER_LIBRARY:
                slot = native.optim_get_slot(self.c, number, index)
                like = _forms.outline(param, slot if name == "residual" else None)
                stored = Stored((self.rule, name), like, param.device, (self, number))
                self._offloaded[number, name], entry[name] = weakref.ref(stored), Offloaded(stored)
            else:
                entry.pop(name, None)
                if not entry:
                    call.state.pop(param, None)
        self._allocator.clear()

    def _let_go(self, keys: Sequence[tuple[int, str]]) -> None:
        """Of offloaded slots. A stand-in that other code still has keeps the values."""
        for stored, tensor in self._copy(keys).items():
            stored.data = tensor
        for number, name in keys:
            native.optim_bind_state(self.c, number, name, None)
            del self._offloaded[number, name]

    def _copy(self, keys: Sequence[tuple[int, str]]) -> dict[Stored, Tensor]:
        """Of those whose stand-ins are alive: on the host, and in a file if the slots are."""
        alive = {stored: key for key in keys if (stored := self._offloaded[key]()) is not None}
        slots = (
            native.optim_get_slot(self.c, n, self.slot_names.index(name))
            for n, name in alive.values()
        )
        # One that is yet to change its width is decoded, which loses nothing.
        pairs = zip((stored.outline for stored in alive), slots, strict=True)
        outlines = [_forms.outline(like, slot) if slot.ready else like for like, slot in pairs]
        if alive and get_option(self.c, ALL_GROUPS, "offload") == "disk":
            tensors = _forms.on_disk(outlines, get_option(self.c, ALL_GROUPS, "offload_dir"))
        else:
            tensors = (torch.empty_like(each, device="cpu") for each in outlines)
        return {stored: stored.copy_to(each) for stored, each in zip(alive, tensors, strict=True)}


def _place(number: int) -> slice:
    return slice(len(_UNKNOWN) * number, len(_UNKNOWN) * (number + 1))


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
