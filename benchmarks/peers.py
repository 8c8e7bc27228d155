"""The same steps as other libraries take them. Each function prepares one, and returns it."""

import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_

from benchmarks.harness import Action
from benchmarks.workloads import Workload

LR = 1e-5  # Small, so that the model is still sane after many steps on noise.
MAX_NORM = 1.0
LOSS_SCALE = 65536.0  # Where both dynamic scalers start.

Peer = Callable[[Workload], Action]


def plain(module: str, name: str, **options: Any) -> Peer:
    """An optimizer's step alone. Its library is imported only if the row is run."""

    def prepare(workload: Workload) -> Action:
        optimizer = getattr(importlib.import_module(module), name)
        step: Action = optimizer(workload.params, lr=LR, **options).step
        return step

    return prepare


fused_adamw = plain("torch.optim", "AdamW", fused=True)


def capturable_adamw(workload: Workload) -> Action:
    on_gpu = workload.params[0].is_cuda
    return torch.optim.AdamW(workload.params, lr=LR, fused=True, capturable=on_gpu).step


def lion(workload: Workload) -> Action:
    """torch.optim has none, so this is the paper's algorithm in as few operators as it takes."""
    moments = [torch.zeros_like(param) for param in workload.params]

    @torch.no_grad()
    def step() -> None:
        for param, moment in zip(workload.params, moments, strict=True):
            assert param.grad is not None
            param.sub_(moment.lerp(param.grad, 0.1).sign_(), alpha=LR)
            moment.lerp_(param.grad, 0.01)

    return step


def _clipping(params: list[Tensor]) -> Action:
    optimizer = torch.optim.AdamW(params, lr=LR, fused=True)

    def step() -> None:
        clip_grad_norm_(params, MAX_NORM)
        optimizer.step()

    return step


def clipped_adamw(workload: Workload) -> Action:
    return _clipping(workload.params)


def scaled_adamw(workload: Workload) -> Action:
    optimizer = torch.optim.AdamW(workload.params, lr=LR, fused=True)
    device = workload.params[0].device
    scaler = torch.amp.GradScaler(device.type, init_scale=LOSS_SCALE)
    scaler.scale(torch.ones((), device=device))  # It makes its scale on first use.

    def step() -> None:
        scaler.unscale_(optimizer)
        clip_grad_norm_(workload.params, MAX_NORM)
        scaler.step(optimizer)
        scaler.update()

    return step


def master_weights(workload: Workload, prepare: Callable[[list[Tensor]], Action]) -> Action:
    """16-bit weights, trained through an f32 copy by the step that `prepare` gives."""
    masters = [param.detach().float() for param in workload.params]
    grads = [torch.empty_like(master) for master in masters]
    for master, grad in zip(masters, grads, strict=True):
        master.grad = grad
    update = prepare(masters)

    def step() -> None:
        with torch.no_grad():
            torch._foreach_copy_(grads, workload.grads)
            update()
            torch._foreach_copy_(workload.params, masters)

    return step


def master_adamw(workload: Workload) -> Action:
    return master_weights(workload, _clipping)
