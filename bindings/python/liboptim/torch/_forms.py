"""The tensors that slots are kept in: beside their parameters, in memory, or in a file."""

import math
import mmap
import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from liboptim import _native as native
from liboptim._library import info
from liboptim._types import OptionValue
from liboptim.torch._dtensors import local

_DTYPES = {
    native.OPTIM_F32: torch.float32,
    native.OPTIM_F64: torch.float64,
    native.OPTIM_BF16: torch.bfloat16,
    native.OPTIM_I16: torch.int16,
    native.OPTIM_I8: torch.int8,
}
_ALIGNMENT = 64  # As PyTorch's own allocations have.


class Form(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def of_slot(param: Tensor | Form, slot: Any) -> Form:
    """The form that the options call for, of a slot that is no scalar."""
    if slot.layout == native.OPTIM_LAYOUT_PACKED:
        return Form((slot.bytes,), torch.uint8)
    return _of_elements(local(param), _DTYPES[slot.dtype])


def allocate(param: Tensor, slot: Any) -> Tensor:
    if slot.layout == native.OPTIM_LAYOUT_SCALAR:
        return empty_scalar()
    if slot.layout == native.OPTIM_LAYOUT_PACKED:
        return torch.empty(slot.bytes, dtype=torch.uint8, device=param.device)
    return _empty_like(param, _DTYPES[slot.dtype], param.device)


def empty_scalar() -> Tensor:
    return torch.empty((), dtype=torch.float64, device="cpu")


def empty_wide(param: Tensor, device: torch.device | str | None = None) -> Tensor:
    """Like the parameter, in the dtype that its maths is done in."""
    return _empty_like(param, wide_dtype(param), device or param.device)


def wide_dtype(param: Tensor) -> torch.dtype:
    return torch.promote_types(param.dtype.to_real(), torch.float32)


def in_memory(form: Form) -> Tensor:
    return torch.empty(form.shape, dtype=form.dtype, device="cpu")


def on_disk(forms: Sequence[Form], folder: OptionValue) -> Iterator[Tensor]:
    """Tensors that map one nameless file. Fill each before asking for the next: its pages then
    leave the process, until it is read."""
    sizes = [-(-form.nbytes // _ALIGNMENT) * _ALIGNMENT for form in forms]
    total = max(sum(sizes), 1)
    with tempfile.TemporaryFile(dir=str(folder or info()["offload_dir"])) as file:
        os.posix_fallocate(file.fileno(), 0, total)  # Or a full disk would kill the process.
        mapping = mmap.mmap(file.fileno(), total)
    offset = 0
    for form, size in zip(forms, sizes, strict=True):
        if size == 0:
            yield in_memory(form)
            continue
        count = math.prod(form.shape)
        yield torch.frombuffer(mapping, dtype=form.dtype, count=count, offset=offset).view(
            form.shape
        )
        mapping.madvise(mmap.MADV_DONTNEED)
        offset += size


def retire(old: object) -> None:
    """Work on this stream may yet use a tensor that PyTorch would reuse on the one that made it."""
    if isinstance(old, Tensor) and old.is_cuda:
        old.record_stream(torch.cuda.current_stream(old.device))


def _of_elements(param: Tensor | Form, dtype: torch.dtype) -> Form:
    """Complex if the parameter is and PyTorch has such a dtype, or else in pairs."""
    if not param.dtype.is_complex:
        return Form(param.shape, dtype)
    if dtype in (torch.float32, torch.float64):
        return Form(param.shape, dtype.to_complex())
    return Form((*param.shape, 2), dtype)


def _empty_like(param: Tensor, dtype: torch.dtype, device: torch.device | str) -> Tensor:
    """In the parameter's memory format."""
    like = local(param).detach()
    form = _of_elements(like, dtype)
    if len(form.shape) > like.ndim:
        like = torch.view_as_real(like)
    return torch.empty_like(like, dtype=form.dtype, device=device)
