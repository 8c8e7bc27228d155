"""Clipping apart from the step."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from liboptim._gradients import clip
from liboptim.torch._outsiders import check_can_clip
from liboptim.torch._ranks import is_shard


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """As `torch.nn.utils.clip_grad_norm_` for the L2 norm, which it returns as float64.

    If that is not finite, nothing is written. The option `max_grad_norm` is faster still, since it
    does not write the gradients at all. Sparse gradients are left coalesced.
    """
    if norm_type != 2:
        raise ValueError(f"norm_type must be 2, not {norm_type}")
    tensors = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    if any(map(is_shard, tensors)):
        raise TypeError(
            "these parameters are shards, or DTensors, and the norm would be one rank's: give the "
            "optimizer max_grad_norm"
        )
    check_can_clip(tensors)
    grads = []
    for tensor in tensors:
        if (grad := tensor.grad) is not None and grad.is_sparse:
            grad = tensor.grad = grad.coalesce()  # Repeated rows count as their sum.
            grads.append(grad.detach().values())
        elif grad is not None:
            grads.append(grad)
    norm = clip(grads, max_norm)
    if math.isfinite(norm):
        torch.autograd.graph.increment_version(grads)
    elif error_if_nonfinite:
        raise RuntimeError(f"the gradients' norm is non-finite ({norm}), so they cannot be clipped")
    return torch.tensor(norm, dtype=torch.float64, device=grads[0].device if grads else "cpu")
