"""What offloading AdamW's state saves of a GPU's memory, and what it costs in time."""

import gc
import os
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.harness import Action, interleave
from benchmarks.peers import LR, MAX_NORM
from benchmarks.results import Result, speedup
from benchmarks.workloads import gpt2_shapes
from liboptim import info
from liboptim.torch import AdamW

MB = 1_000_000
BUDGET_MB = 256
MICRO_BATCHES, SEQUENCES = 8, 16
DISK_PIECE = 2 << 20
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


def _with_grads(params: list[Tensor]) -> list[Tensor]:
    for param in params:
        param.grad = torch.randn_like(param)
    return params


def _bytes_beside_torch() -> int:
    """What the driver has handed out, but not to PyTorch's cache."""
    free, total = torch.cuda.mem_get_info()
    return total - free - torch.cuda.memory_reserved()


def _training_mb(device: str, small: bool, **options: Any) -> float:
    """Of weights, gradients and optimizer at their peak: frames last only as long as a step."""
    gc.collect()
    before = 0
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated() + _bytes_beside_torch()
    optimizer = AdamW(_with_grads(gpt2_params(device, small)), lr=LR, **options)
    for _ in range(2):
        optimizer.step()
    if device != "cuda":
        return 0
    torch.cuda.synchronize()
    return (torch.cuda.max_memory_allocated() + _bytes_beside_torch() - before) / MB


def memory(device: str, small: bool, _rounds: int) -> Iterator[Result]:
    _training_mb(device, True, offload="cpu")  # Loads the code, which is not being measured.
    whole = _training_mb(device, small)
    yield Result("device memory, f32 AdamW", whole, "MB")
    offloaded = _training_mb(device, small, offload="cpu", memory_budget=BUDGET_MB * MB)
    title = f"with offload and a budget of {BUDGET_MB} MB"
    yield Result(title, offloaded, "MB", at_most=round(whole / 2 + BUDGET_MB))


def disk_time(device: str, small: bool, rounds: int) -> Iterator[Result]:
    """On four layers, which are many frames. Both files are served by the page cache."""
    params = _with_grads(gpt2_params(device, small)[2 : 2 + 4 * TENSORS_A_LAYER])
    optimizer = AdamW(params, lr=LR, offload="disk", min_offload_bytes=0 if small else 1 << 20)
    optimizer.step()
    nbytes = optimizer.offload_stats()["bytes_out"]
    piece = memoryview(bytearray(DISK_PIECE))

    def step() -> None:
        optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()

    def read_and_write(file: int) -> None:
        for offset in range(0, nbytes, DISK_PIECE):
            os.preadv(file, [piece[: nbytes - offset]], offset)
            os.pwrite(file, piece[: nbytes - offset], offset)

    with tempfile.TemporaryFile(dir=info()["offload_dir"]) as file:
        plain = partial(read_and_write, file.fileno())
        times = interleave({"step": step, "plain": plain}, rounds // 5 + 1)
    title = f"AdamW with {nbytes / MB:,.0f} MB of state on disk"
    yield speedup(title, times["step"], "reading and writing as much", times["plain"], None)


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
