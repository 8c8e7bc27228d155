"""State that the library holds for a PyTorch optimizer, and what stands for it in `state`."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from liboptim import _native as native
from liboptim._arrays import view
from liboptim._handle import Handle
from liboptim._options import ALL_GROUPS, get_option
from liboptim.torch import _forms
from liboptim.torch._dtensors import local
from liboptim.torch._parking import Parking

Entry: TypeAlias = dict[str, Any]
State: TypeAlias = dict[Tensor, Entry]


class Offloaded:
    """Takes the place of a tensor in `optimizer.state` while the library holds that slot.

    It can be moved or dropped as the tensor could. If it is still wanted when the library gives the
    slot up, it keeps the values. A copy or a pickle of it is a tensor.
    """

    def __init__(self, source: "_Held | Tensor") -> None:
        self._source = source

    def __repr__(self) -> str:
        return "<offloaded state: see read_state() or state_dict()>"

    def __deepcopy__(self, _: object) -> Tensor:
        return self.tensor()

    def __reduce__(self) -> tuple[Callable[[Tensor], Tensor], tuple[Tensor]]:
        return torch.detach, (self.tensor(),)

    def tensor(self) -> Tensor:
        """The values as they are stored. Writing to it does not change the library's."""
        if isinstance(held := self._source, Tensor):
            return held
        with held.custodian.lock:
            held.custodian.settle()
            return held.read_into(_forms.in_memory(held.form()))


class _Held:
    """A slot of the library's. Its parameter may have changed by the time that it is read."""

    def __init__(self, custodian: "Custodian", number: int, name: str, param: Tensor) -> None:
        self.custodian, self.number, self.name = custodian, number, name
        self._like = _forms.Form(local(param).shape, param.dtype)
        self.index = [slot.name for slot in custodian.slots(number)].index(name)

    def info(self) -> Any:
        return native.optim_get_slot(self.custodian.c, self.number, self.index)

    def exists(self) -> bool:
        """The library drops a residual or an accumulator of its own that is no longer used."""
        return bool(self.info().owner == native.OPTIM_OWNER_LIBRARY)

    def form(self) -> _forms.Form:
        return _forms.of_slot(self._like, self.info())

    def read_into(self, out: Tensor) -> Tensor:
        target = view(out, self.name, writable=True)
        native.optim_read_state(self.custodian.c, self.number, self.name, target)
        return out


class Custodian(Handle):
    """With `offload` set, the library holds all slots but the scalars, and decides which leave."""

    def __init__(self, rule: str, options: Mapping[str, Any] | None = None) -> None:
        super().__init__(rule, options)
        self.parking = Parking()
        # The fingerprint of the state that the last call bound, if it left every slot as it was.
        self.bound: int | None = None
        self._stand_ins: dict[tuple[int, str], weakref.ref[Offloaded]] = {}

    @property
    def offloads(self) -> bool:
        return get_option(self.c, ALL_GROUPS, "offload") is not None

    @property
    def holds_state(self) -> bool:
        return bool(self._stand_ins)

    def take(self, number: int, param: Tensor, name: str) -> Offloaded:
        """Moves a slot into the library, or makes it there."""
        native.optim_move_state(self.c, number, name, None)
        if (stand_in := self._stand_in(number, name)) is None:
            stand_in = Offloaded(_Held(self, number, name, param))
            self._stand_ins[number, name] = weakref.ref(stand_in)
        return stand_in

    def note_replaced(self, number: int, name: str, tensor: Tensor) -> None:
        """The slot has been moved or bound to `tensor`."""
        if (stand_in := self._stand_in(number, name)) is not None:
            stand_in._source = tensor
        self._stand_ins.pop((number, name), None)

    def follow(self, state: State, params: Sequence[Tensor]) -> None:
        """Gives up the slots whose stand-ins other code has moved or dropped."""
        displaced = []
        for number, name in self._stand_ins:
            stand_in, entry = self._stand_in(number, name), state.get(params[number], {})
            in_place = isinstance(entry, dict) and entry.get(name) is stand_in
            if stand_in is None or not in_place:
                displaced.append((number, name))
            elif not _held(stand_in).exists():
                displaced.append((number, name))
                del entry[name]
        self._give_up(displaced)

    def snapshots(self, entries: Mapping[Any, Any], wrap: bool) -> dict[Any, Any]:
        """A state's `entries`; if any has a stand-in, copied whole so that counts stay in step.

        With `wrap`, each copy is within a stand-in, which spares it another by `deepcopy`.
        """
        if not any(map(_has_stand_in, entries.values())):
            return dict(entries)
        stand_ins = [ref() for ref in self._stand_ins.values()]
        copies = self._copy([each for each in stand_ins if each is not None])

        def copied(value: object) -> object:
            if not isinstance(value, Offloaded):
                return value.clone() if isinstance(value, Tensor) else value
            tensor = copies[value] if value in copies else value.tensor()
            return Offloaded(tensor) if wrap else tensor

        return {
            key: {k: copied(v) for k, v in entry.items()} if isinstance(entry, dict) else entry
            for key, entry in entries.items()
        }

    def remove_params(self, first: int) -> None:
        self.settle()
        self.bound = None
        self.parking.fetch_from(self, first)
        self._give_up([key for key in self._stand_ins if key[0] >= first])
        super().remove_params(first)

    def _stand_in(self, number: int, name: str) -> Offloaded | None:
        reference = self._stand_ins.get((number, name))
        return None if reference is None else reference()

    def _give_up(self, slots: Sequence[tuple[int, str]]) -> None:
        wanted = [each for key in slots if (each := self._stand_in(*key)) is not None]
        for stand_in, tensor in self._copy(wanted).items():
            stand_in._source = tensor
        for number, name in slots:
            native.optim_bind_state(self.c, number, name, None)
            del self._stand_ins[number, name]

    def _copy(self, stand_ins: Sequence[Offloaded]) -> dict[Offloaded, Tensor]:
        if not stand_ins:
            return {}
        slots = [_held(stand_in) for stand_in in stand_ins]
        forms = [slot.form() for slot in slots]
        if get_option(self.c, ALL_GROUPS, "offload") == "disk":
            tensors = _forms.on_disk(forms, get_option(self.c, ALL_GROUPS, "offload_dir"))
        else:
            tensors = map(_forms.in_memory, forms)
        filled = [slot.read_into(tensor) for slot, tensor in zip(slots, tensors, strict=True)]
        return dict(zip(stand_ins, filled, strict=True))


def _held(stand_in: Offloaded) -> _Held:
    assert isinstance(stand_in._source, _Held)
    return stand_in._source


def _has_stand_in(entry: object) -> bool:
    return isinstance(entry, dict) and any(isinstance(each, Offloaded) for each in entry.values())
