"""The tensor that stands in `optimizer.state` for a slot that is packed or offloaded."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from liboptim import _native as native
from liboptim._arrays import view
from liboptim._handle import Handle
from liboptim.torch import _private

_SERIALS = itertools.count(1)


class Stored:
    """One slot's values: in `data`, which may be packed bytes, or in a handle's own memory."""

    def __init__(
        self,
        slot: tuple[str, str],
        like: Tensor,
        device: torch.device,
        data: Tensor | tuple[Handle, int],
    ) -> None:
        self.slot = slot  # The names of the rule and of the slot, which tell how it is packed.
        self.outline, self.device = torch.empty(like.shape, dtype=like.dtype, device="meta"), device
        self.data: Tensor | tuple[Handle, int] | None = data
        self.key = data if isinstance(data, Tensor) else next(_SERIALS)

    def read(self) -> Tensor:
        if isinstance(self.data, Tensor) and self.data.dtype == self.outline.dtype:
            return self.data.to(self.device)
        return self.copy_to(torch.empty_like(self.outline, device=self.device))

    def copy_to(self, out: Tensor) -> Tensor:
        self._copy(out, writes=False)
        return out

    def write(self, values: Tensor) -> None:
        finite = values.isfinite()
        if not finite.all() and self._is_packed() and (self.read().isfinite() & ~finite).any():
            raise ValueError(
                f"a packed {self.slot[1]} cannot take inf or NaN, which would spoil the other "
                "values of its block"
            )
        self._copy(values, writes=True)

    def _is_packed(self) -> bool:
        if not isinstance(self.data, tuple):
            return self.data is not None and self.data.dtype == torch.uint8
        handle, number = self.data
        with handle.lock:
            layouts = {slot.name: slot.layout for slot in handle.slots(number)}
        return bool(layouts[self.slot[1]] == native.OPTIM_LAYOUT_PACKED)

    def _copy(self, values: Tensor, *, writes: bool) -> None:
        name = self.slot[1]
        if self.data is None:
            raise RuntimeError(f"this {name} has been replaced or dropped: read the state again")
        if not isinstance(self.data, Tensor):
            handle, number = self.data
            call = native.optim_write_state if writes else native.optim_read_state
            with handle.lock:
                handle.wait()
                call(handle.c, number, name, view(values, name, writable=True))
            return
        source, target = (values, self.data) if writes else (self.data, values)
        if self.data.dtype == torch.uint8:
            native.optim_recode(*self.slot, view(source, name), view(target, name, writable=True))
        else:
            target.copy_(source)


class StateTensor(Tensor):
    """It has its parameter's shape. Reading it decodes the slot, and writing to it, or to a view of
    it, encodes the slot again. A copy or a pickle of it is a plain tensor."""

    _stored: Stored
    _key: object  # What each step recognises it by. A view of a part has none.

    def __new__(cls, stored: Stored, part: Tensor | None = None) -> "StateTensor":
        whole = stored.outline
        part = whole if part is None else part
        self = _private.without_memory(cls, part, stored.device)
        self._stored, self._key = stored, stored.key if _form(part) == _form(whole) else None
        return self

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        op: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
            return result  # Only in inference mode do operators that may or may not copy get here.
        if op.is_view and isinstance(base := args[0], StateTensor):
            parts = op(base._within(base._stored.outline), *args[1:], **kwargs)
            if not any(part.is_conj() or part.is_neg() for part in _private.leaves(parts)):
                with torch.inference_mode(base.is_inference()):  # A view is of its base's kind.
                    return _private.map_only(Tensor, lambda part: cls(base._stored, part), parts)

        # A collective does not declare what it writes, and writes it after it has returned.
        is_collective = op.namespace == "c10d" and op.__name__.partition(".")[0].endswith("_")
        if is_collective and op.__name__.startswith("recv"):  # Waiting here could deadlock.
            raise RuntimeError("packed or offloaded state cannot receive: copy_() it from a buffer")
        written = _stand_ins(args[0] if is_collective else [*_private.written_by(op, args, kwargs)])
        if written and torch.Tag.inplace_view in op.tags:
            raise RuntimeError(
                f"{op} cannot reshape packed or offloaded state: assign a new tensor"
            )
        operands = _stand_ins((args, kwargs))
        wholes = {stored: stored.read() for stored in {each._stored for each in operands}}
        plain = {id(each): each._within(wholes[each._stored]) for each in operands}
        args, kwargs = _private.map_only(StateTensor, lambda each: plain[id(each)], (args, kwargs))
        result = op(*args, **kwargs)
        if is_collective and (work := torch.distributed.Work.unbox(_private.leaves(result)[-1])):
            work.wait()
        for stored in {each._stored for each in written}:
            stored.write(wholes[stored])
        originals = {id(plain[id(each)]): each for each in written}
        return _private.map_only(Tensor, lambda each: originals.get(id(each), each), result)

    def _within(self, whole: Tensor) -> Tensor:
        storage, part = whole.untyped_storage(), whole.new_empty(0, dtype=self.dtype)
        offset = self.storage_offset() + whole.storage_offset() * whole.itemsize // self.itemsize
        return part.set_(storage, offset, self.shape, self.stride())

    @property
    def nbytes(self) -> int:  # type: ignore[override]
        """Of a packed slot, those that it really takes."""
        return self._key.nbytes if isinstance(self._key, Tensor) else super().nbytes

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        if isinstance(values, StateTensor) and values._key is not None:
            stored = values._stored
        else:
            stored = Stored(self._stored.slot, values, values.device, plain(values).contiguous())
        Tensor.data.__set__(self, StateTensor(stored))  # type: ignore[attr-defined]
        self._stored, self._key = stored, stored.key

    def share_memory_(self) -> "StateTensor":
        if not isinstance(self._stored.data, Tensor):
            raise RuntimeError("offloaded state cannot be shared between processes")
        self._stored.data.untyped_storage().share_memory_()
        return self

    def is_shared(self) -> bool:
        return isinstance(data := self._stored.data, Tensor) and data.untyped_storage().is_shared()

    def numpy(self, *, force: bool = False) -> Any:
        array = self.clone().numpy(force=force)
        array.flags.writeable = False  # Writing to it would change nothing.
        return array

    def tolist(self) -> Any:
        return self.clone().tolist()

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        return f"{type(self).__name__}({self.clone()!r})"

    def __format__(self, spec: str) -> str:
        return format(self.clone(), spec)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.clone().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


class Offloaded(StateTensor):
    """One whose slot is in the library's own memory, as all are while `offload` is set."""


def plain(value: Any) -> Any:
    return value.clone() if isinstance(value, StateTensor) else value


def stored_of(value: object) -> Stored | None:
    """If the value stands for a whole slot."""
    return value._stored if isinstance(value, StateTensor) and value._key is not None else None


def _form(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype


def _stand_ins(tree: object) -> list[StateTensor]:
    return [leaf for leaf in _private.leaves(tree) if isinstance(leaf, StateTensor)]
