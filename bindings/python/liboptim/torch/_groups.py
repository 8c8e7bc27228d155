"""Sorts a model's parameters into groups."""

from typing import Any

from torch import Tensor, nn

from liboptim.torch._ranks import refuse_flattened
from liboptim.torch._rules import slots_of

# Their weights can have several axes, and are still gains.
_NORMS = (nn.LayerNorm, nn.RMSNorm)
_EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)
_CONVOLUTIONS = (
    nn.Conv1d,
    nn.Conv2d,
    nn.Conv3d,
    nn.ConvTranspose1d,
    nn.ConvTranspose2d,
    nn.ConvTranspose3d,
)


def param_groups(
    model: nn.Module,
    weight_decay: float | None = None,
    embedding_state_bits: int | None = None,
    *,
    rule: str | None = None,
    adamw_lr: float = 3e-4,
) -> list[dict[str, Any]]:
    """Named groups of a model's trainable parameters: "decay", "no_decay" and "embedding".

    Only the weights of linear, convolution and similar layers decay, by `weight_decay`. Embedding
    tables keep state of `embedding_state_bits`. Where either is None, the optimizer's option holds.
    Empty groups are left out.

    With a `rule`, such as "muon", only the hidden matrices get that. The others get AdamW at
    `adamw_lr`, and the output layer is the group "output", which decays only by `weight_decay`. For
    Muon, "stacks" has the tensors that are stacks of matrices, such as those of experts.
    """
    decay = {} if weight_decay is None else {"weight_decay": weight_decay}
    bits = {} if embedding_state_bits is None else {"state_bits": embedding_state_bits}
    hidden = {} if rule is None else {"rule": rule}
    rest = {} if rule is None else {"rule": "adamw", "lr": adamw_lr}
    groups: dict[str, dict[str, Any]] = {
        "decay": {**hidden, **decay},
        "stacks": {**hidden, **decay, "stacked": True},
        "output": {**rest, "weight_decay": weight_decay or 0.0},
        "no_decay": {**rest, "weight_decay": 0.0},
        "embedding": {**rest, "weight_decay": 0.0, **bits},
    }

    tables, gains = _owned_by(model, _EMBEDDINGS), _owned_by(model, _NORMS)
    kernels, output = _owned_by(model, _CONVOLUTIONS), _output_weights(model)
    has_stacks = rule is not None and slots_of(rule).takes_matrices
    if has_stacks:  # They would all pass for vectors.
        refuse_flattened(model.parameters(), str(rule))

    def kind_of(name: str, param: Tensor) -> str:
        if param in tables:
            return "embedding"
        if param in gains or param.ndim < 2 or "bias" in name:
            return "no_decay"
        if rule is None:
            return "decay"
        if param in output:
            return "output"
        if "embed" in name or (param.shape[0] == 1 and param not in kernels):
            return "embedding"  # Positions and tokens that are bare parameters.
        if param.numel() == max(param.shape):
            return "no_decay"  # A vector with axes to broadcast along.
        return "stacks" if has_stacks and param.ndim > 2 and param not in kernels else "decay"

    for name, param in model.named_parameters():
        if param.requires_grad:
            group = groups[kind_of(name.rpartition(".")[2], param)]
            group.setdefault("params", []).append((name, param))
    return [{"name": kind, **group} for kind, group in groups.items() if "params" in group]


def _weights_of(layer: nn.Module) -> set[Tensor]:
    """A parametrization, such as `weight_norm`, moves them into a module of its own."""
    moved = getattr(layer, "parametrizations", nn.ModuleDict())
    return {*layer.parameters(recurse=False), *moved.parameters()}


def _owned_by(model: nn.Module, kinds: tuple[type[nn.Module], ...]) -> set[Tensor]:
    return set().union(*(_weights_of(each) for each in model.modules() if isinstance(each, kinds)))


def _output_weights(model: nn.Module) -> set[Tensor]:
    """Those of the layer which a model of Transformers names, or else of the last linear layer or
    convolution."""
    layers = [each for each in model.modules() if isinstance(each, (nn.Linear, *_CONVOLUTIONS))]
    named = (getattr(each, "get_output_embeddings", lambda: None)() for each in model.modules())
    return _weights_of(next(filter(None, named), layers[-1] if layers else nn.Module()))
