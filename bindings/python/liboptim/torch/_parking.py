"""Parameters whose memory is free, while the library keeps their weights a tier away."""

from typing import NamedTuple

import torch
from torch import Tensor

from liboptim import _native as native
from liboptim._arrays import view
from liboptim._handle import Handle
from liboptim.torch import _forms


class _Parked(NamedTuple):
    number: int
    form: _forms.Form
    strides: tuple[int, ...]


class Parking:
    """A parked parameter keeps its shape, over a single NaN: with no storage at all, PyTorch would
    crash on using it."""

    def __init__(self) -> None:
        self.parked: dict[Tensor, _Parked] = {}

    def park(self, handle: Handle, number: int, param: Tensor) -> None:
        name = handle.names[number]
        if param in self.parked:
            raise RuntimeError(f"parameter {name!r} is already parked")
        weight = view(param, name)
        if param.untyped_storage().nbytes() != param.nbytes:
            raise ValueError(f"parameter {name!r} is a view, so parking it would free nothing")
        filler = torch.full((), torch.nan, dtype=param.dtype, device=param.device)
        native.optim_park(handle.c, number, weight)
        self.parked[param] = _Parked(number, _forms.Form(param.shape, param.dtype), param.stride())
        _forms.retire(param.detach())
        param.data = filler.expand(param.shape)

    def fetch(self, handle: Handle, param: Tensor) -> None:
        """A dtype or a device that the parameter has been given meanwhile stays."""
        if param not in self.parked:
            raise RuntimeError("that parameter is not parked")
        number, (shape, dtype), strides = self.parked[param]
        weight = torch.empty_strided(shape, strides, dtype=dtype, device=param.device)
        native.optim_fetch(handle.c, number, view(weight, "weight", writable=True))
        del self.parked[param]
        param.data = weight.to(param.dtype)

    def fetch_from(self, handle: Handle, first: int) -> None:
        """Before the library forgets parameter number `first`, and all later ones."""
        for param in [param for param, parked in self.parked.items() if parked.number >= first]:
            self.fetch(handle, param)

    def numbers(self, params: list[Tensor]) -> set[int]:
        if not self.parked:
            return set()
        return {number for number, param in enumerate(params) if param in self.parked}
