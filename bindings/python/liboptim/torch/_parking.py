"""Parameters whose memory is free, while the library keeps their weights a tier away."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from liboptim import _native as native
from liboptim._arrays import view
from liboptim._handle import Handle
from liboptim.torch import _forms, _private

# What a parameter answers without its weights.
_OUTLINE = frozenset((
    "device", "dim", "dtype", "element_size", "grad", "grad_dtype", "is_complex", "is_cpu",
    "is_cuda", "is_floating_point", "is_leaf", "is_meta", "is_sparse", "itemsize", "layout",
    "nbytes", "ndim", "nelement", "numel", "register_post_accumulate_grad_hook", "requires_grad",
    "requires_grad_", "retains_grad", "shape", "size", "__len__",
))  # fmt: skip


class _Fetches:
    """Joins a parked parameter's class, so that whatever uses its weights brings them back."""

    _fetch: Callable[[], None]  # It keeps the library's copy alive, if the optimizer is not.

    @classmethod
    def __torch_function__(
        cls,
        function: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        accessed = function.__self__ if function.__name__ in ("__get__", "__set__") else function
        if getattr(accessed, "__name__", None) in _OUTLINE:
            with _private.subclasses_off():
                return function(*args, **kwargs or {})
        for leaf in _private.leaves((args, kwargs)):
            if isinstance(leaf, _Fetches):
                leaf._fetch()
        return function(*args, **kwargs or {})

    def __deepcopy__(self, memo: dict[int, object]) -> object:
        self._fetch()
        return self.__deepcopy__(memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        self._fetch()
        return self.__reduce_ex__(protocol)


@cache
def _parked_class(kind: type[Tensor]) -> type[Tensor]:
    return type(f"Parked{kind.__name__}", (_Fetches, kind), {})


class _Parked(NamedTuple):
    number: int
    kind: type[Tensor]
    strides: tuple[int, ...]
    version: ExitStack  # Closing it puts the version back.


class Parking:
    """A parked parameter keeps its shape, over one element that nothing may read."""

    def __init__(self) -> None:
        self.parked: dict[Tensor, _Parked] = {}

    def park(self, handle: Handle, number: int, param: Tensor) -> None:
        name = handle.names[number]
        if param in self.parked:
            raise RuntimeError(f"parameter {name!r} is already parked")
        weight = view(param, name)
        if param.untyped_storage().nbytes() != param.nbytes:
            raise ValueError(f"parameter {name!r} is a view, so parking it would free nothing")
        filler = torch.empty((), dtype=param.dtype, device=param.device).expand(param.shape)
        _private.unreadable(filler, f"parameter {name!r} is parked: fetch() it first")
        parked = _Parked(number, type(param), param.stride(), ExitStack())
        native.optim_park(handle.c, number, weight)
        self.parked[param] = parked
        # A backward pass reads what it saved without asking, so until the fetch it must raise.
        parked.version.enter_context(_private.keeping_version(param))
        torch.autograd.graph.increment_version(param)
        _forms.retire(param.detach())
        param.__dict__["_fetch"] = partial(self.fetch, handle, param)
        param.data, param.__class__ = filler, _parked_class(parked.kind)

    def fetch(self, handle: Handle, param: Tensor) -> None:
        with handle.lock, torch.inference_mode(False):
            if param not in self.parked:
                return
            handle.wait()
            number, kind, strides, version = self.parked[param]
            weight = torch.empty_strided(
                param.shape, strides, dtype=param.dtype, device=param.device
            )
            native.optim_fetch(handle.c, number, view(weight, "weight", writable=True))
            with _private.subclasses_off():
                param.data = weight
            param.__class__ = kind
            del self.parked[param], param.__dict__["_fetch"]
            version.close()

    def fetch_all_but(self, handle: Handle, staying: Sequence[Tensor]) -> None:
        """A weight is parked under its number, so it comes back before that changes."""
        for param, parked in [*self.parked.items()]:
            if parked.number >= len(staying) or staying[parked.number] is not param:
                self.fetch(handle, param)
