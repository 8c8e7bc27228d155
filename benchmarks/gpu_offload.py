"""What offloading AdamW's state to the host saves of a GPU's memory, and costs in training time."""

import gc
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.harness import Action, interleave
from benchmarks.peers import LR, MAX_NORM
from benchmarks.results import Result
from benchmarks.workloads import gpt2_shapes
from liboptim.torch import AdamW

MB = 1_000_000
BUDGET_MB = 256
MICRO_BATCHES, SEQUENCES = 8, 16
HEAD_WIDTH = 64
TENSORS_A_LAYER = 12


def gpt2_params(device: str, small: bool) -> list[Tensor]:
    torch.manual_seed(0)
    shapes = gpt2_shapes(small)
    return [torch.randn(shape, device=device).mul_(0.02).requires_grad_() for shape in shapes]


def gpt2_logits(params: Sequence[Tensor], tokens: Tensor) -> Tensor:
    """GPT-2 without dropout, over the tensors of `gpt2_shapes`."""
    words, places, *layers = params[:-2]

    def norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(x, gain.shape, gain, bias)

    def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.linear(x, weight.T, bias)

    x = functional.embedding(tokens, words) + places[: tokens.shape[1]]
    for first in range(0, len(layers), TENSORS_A_LAYER):
        pairs = (layers[i : i + 2] for i in range(first, first + TENSORS_A_LAYER, 2))
        norm_1, attend, merge, norm_2, widen, narrow = pairs
        heads = linear(norm(x, *norm_1), *attend).view(*tokens.shape, 3, -1, HEAD_WIDTH)
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + linear(mixed.transpose(1, 2).flatten(2), *merge)
        hidden = functional.gelu(linear(norm(x, *norm_2), *widen), approximate="tanh")
        x = x + linear(hidden, *narrow)
    return functional.linear(norm(x, *params[-2:]), words)


def _used_bytes(device: str) -> int:
    """As the driver counts them, since the library does not allocate through PyTorch."""
    gc.collect()
    if device != "cuda":
        return 0
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    return total - free


def _training_mb(device: str, small: bool, **options: Any) -> float:
    """Of weights, gradients and optimizer."""
    before = _used_bytes(device)
    params = gpt2_params(device, small)
    for param in params:
        param.grad = torch.randn_like(param)
    optimizer = AdamW(params, lr=LR, **options)
    for _ in range(2):
        optimizer.step()
    return (_used_bytes(device) - before) / MB


def memory(device: str, small: bool, _rounds: int) -> Iterator[Result]:
    _training_mb(device, True, offload="cpu")  # Loads the code, which is not being measured.
    whole = _training_mb(device, small)
    yield Result("device memory, f32 AdamW", whole, "MB")
    offloaded = _training_mb(device, small, offload="cpu", memory_budget=BUDGET_MB * MB)
    title = f"with offload and a budget of {BUDGET_MB} MB"
    yield Result(title, offloaded, "MB", at_most=round(whole / 2 + BUDGET_MB))


def training_time(device: str, small: bool, rounds: int) -> Iterator[Result]:
    params = gpt2_params(device, small)
    words, places = len(params[0]), len(params[1])
    shape = (2, 1, 9) if small else (MICRO_BATCHES, SEQUENCES, places + 1)
    batches = torch.randint(words, shape, device=device)

    def train(optimizer: AdamW, evicts_grads: bool = False) -> None:
        optimizer.evict_grads(evicts_grads)
        for batch in batches:
            with torch.autocast(device, torch.bfloat16):
                logits = gpt2_logits(params, batch[:, :-1])
                loss = functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
            torch.autograd.backward(loss / len(batches))
        optimizer.step()
        optimizer.zero_grad()
        optimizer.evict_grads(False)
        if device == "cuda":
            torch.cuda.synchronize()

    adamw = partial(AdamW, params, lr=LR, max_grad_norm=MAX_NORM)
    plain, evicting = "no offload", "on the host, gradients evicted"
    contenders: dict[str, Action] = {
        plain: partial(train, adamw()),
        "on the device": partial(train, adamw(offload="cpu", offload_compute="device")),
        "on the host": partial(train, adamw(offload="cpu", offload_compute="host")),
        evicting: partial(train, adamw(offload="cpu", offload_compute="host"), evicts_grads=True),
    }
    times = interleave(contenders, rounds // 5 + 1)
    unhindered = times.pop(plain)
    for name, seconds in times.items():
        yield Result(
            f"training time lost, updating {name}",
            100 * (seconds / unhindered - 1),
            "%",
            at_most=None if name == evicting else 15,
            seconds=seconds,
            peer=plain,
            peer_seconds=unhindered,
        )
