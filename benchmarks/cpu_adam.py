"""DeepSpeed's CPU Adam as a peer, used as ZeRO-Offload does: a clip is a factor that it applies."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from benchmarks.harness import Action
from benchmarks.peers import LR, MAX_NORM, master_weights
from benchmarks.workloads import Workload

NAME = "DeepSpeed CPU Adam"


def _optimizer(params: list[Tensor]) -> Any:
    """The first one on a machine compiles its kernel. It uses PyTorch's OpenMP threads."""
    os.environ["DS_ACCELERATOR"] = "cpu"
    from deepspeed import __path__ as folders
    from deepspeed.ops.adam import DeepSpeedCPUAdam

    os.environ.setdefault("TORCH_EXTENSIONS_DIR", str(Path(folders[0]).with_name("extensions")))
    optimizer = DeepSpeedCPUAdam(params, lr=LR, weight_decay=0.01)
    if optimizer.ds_opt_adam.adam_block_numel() == 1:
        raise RuntimeError("DeepSpeed compiled its scalar kernel, which is no fair peer")
    return optimizer


def _clipping(params: list[Tensor], loss_scale: float) -> Action:
    optimizer = _optimizer(params)

    def step() -> None:
        norm = get_total_norm([p.grad for p in params if p.grad is not None]) / loss_scale
        if torch.isfinite(norm):
            optimizer.step(grad_scale=min(MAX_NORM / (norm.item() + 1e-6), 1) / loss_scale)

    return step


def adamw(workload: Workload) -> Action:
    step: Action = _optimizer(workload.params).step
    return step


def clipped_adamw(workload: Workload) -> Action:
    """It also unscales and checks, which then cost nothing more."""
    return _clipping(workload.params, workload.loss_scale)


def master_adamw(workload: Workload) -> Action:
    return master_weights(workload, lambda masters: _clipping(masters, workload.loss_scale))
