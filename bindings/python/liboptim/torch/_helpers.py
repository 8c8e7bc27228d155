"""What goes around an optimizer: its groups, and clipping apart from the step."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from liboptim._gradients import clip
from liboptim.torch._backward import check_none_evicted
from liboptim.torch._ranks import is_shard

# Their weights can have several axes, and are still gains.
_NORMS = (nn.LayerNorm, nn.RMSNorm)
_EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)


def param_groups(
    model: nn.Module, weight_decay: float | None = None, embedding_state_bits: int | None = None
) -> list[dict[str, Any]]:
    """Named groups of a model's trainable parameters: "decay", "no_decay" and "embedding".

    Only the weights of linear, convolution and similar layers decay, by `weight_decay`. Embedding
    tables keep state of `embedding_state_bits`. Where either is None, the optimizer's option holds.
    Empty groups are left out.
    """
    groups: dict[str, dict[str, Any]] = {
        "decay": {},
        "no_decay": {"weight_decay": 0.0},
        "embedding": {"weight_decay": 0.0},
    }
    if weight_decay is not None:
        groups["decay"]["weight_decay"] = weight_decay
    if embedding_state_bits is not None:
        groups["embedding"]["state_bits"] = embedding_state_bits

    tables, gains = _owned_by(model, _EMBEDDINGS), _owned_by(model, _NORMS)
    for name, param in model.named_parameters():
        if not param.requires_grad:
            continue
        if param in tables:
            kind = "embedding"
        elif param in gains or param.ndim < 2 or "bias" in name.rpartition(".")[2]:
            kind = "no_decay"
        else:
            kind = "decay"
        groups[kind].setdefault("params", []).append((name, param))
    return [{"name": kind, **group} for kind, group in groups.items() if "params" in group]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """As `torch.nn.utils.clip_grad_norm_` for the L2 norm, which it returns as float64.

    If that is not finite, nothing is written. The option `max_grad_norm` is faster still, since it
    does not write the gradients at all.
    """
    if norm_type != 2:
        raise ValueError(f"norm_type must be 2, not {norm_type}")
    tensors = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    if any(map(is_shard, tensors)):
        raise TypeError(
            "these parameters are shards, or DTensors, and the norm would be one rank's: give the "
            "optimizer max_grad_norm"
        )
    check_none_evicted(tensors)
    grads = [grad for tensor in tensors if (grad := tensor.grad) is not None]
    norm = clip(grads, max_norm)
    if math.isfinite(norm):
        torch.autograd.graph.increment_version(grads)
    elif error_if_nonfinite:
        raise RuntimeError(f"the gradients' norm is non-finite ({norm}), so they cannot be clipped")
    return torch.tensor(norm, dtype=torch.float64, device=grads[0].device if grads else "cpu")


def _owned_by(model: nn.Module, kinds: tuple[type[nn.Module], ...]) -> set[Tensor]:
    modules = (module for module in model.modules() if isinstance(module, kinds))
    return {param for module in modules for param in module.parameters(recurse=False)}
