"""How tensors are made, and what a compiler, a capture or a stream forbids doing with them."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from liboptim.torch._dtensors import local

_Function = TypeVar("_Function", bound=Callable[..., object])

# Hides a function from torch.compile, whose traced tensors have no memory.
eager: Callable[[_Function], _Function] = torch.compiler.disable


def outline(param: Tensor) -> Tensor:
    """Without memory: a slot as its maths is done."""
    dtype = torch.promote_types(param.dtype, torch.float32)
    return torch.empty(local(param).shape, dtype=dtype, device="meta")


def scalar(value: float) -> Tensor:
    return torch.tensor(value, dtype=torch.float64, device="cpu")


def is_captured(value: object) -> bool:
    """Whether it is a tensor that cannot be read, since its stream is going into a CUDA graph."""
    return isinstance(value, Tensor) and value.is_cuda and torch.cuda.is_current_stream_capturing()


def retire(old: object) -> None:
    """Work on this stream may yet use a tensor that PyTorch would reuse on the one that made it."""
    if type(old) is Tensor and old.is_cuda:
        old.record_stream(torch.cuda.current_stream(old.device))
