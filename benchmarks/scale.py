"""Works out memory and traffic for each rank of large jobs, from measured bytes a parameter."""

from itertools import product
from typing import Any, NamedTuple

import torch

import liboptim
from benchmarks.results import markdown_head, markdown_line
from liboptim.torch import AdamW

MODELS = {"7B": 7e9, "70B": 70e9}
DEVICES = (8, 64, 256, 1024)
ELEMENTS = 1 << 20  # Of the tensor on which bytes are counted.


class Bytes(NamedTuple):
    """For each parameter."""

    weight: float  # A gradient is as wide.
    state: float

    @property
    def held(self) -> float:
        return 2 * self.weight + self.state

    def moved(self, gradient_passes: int) -> float:
        return gradient_passes * self.weight + 2 * (self.weight + self.state)


def counted(rule: type[torch.optim.Optimizer], dtype: torch.dtype, **options: Any) -> Bytes:
    param = torch.ones(ELEMENTS, dtype=dtype, requires_grad=True)
    param.grad = torch.ones_like(param)
    optimizer = rule([param], **options)
    optimizer.step()
    state = sum(slot.nbytes for slot in optimizer.state[param].values() if slot.ndim > 0)
    return Bytes(param.itemsize, state / ELEMENTS)


def gigabytes(*sizes: float) -> str:
    return " / ".join(f"{float(f'{size / 1e9:.3g}'):,g}" for size in sizes)


def table() -> str:
    stock = counted(torch.optim.AdamW, torch.float32)
    ours = counted(AdamW, torch.bfloat16, state_bits=8, master_bits=24)
    formats = [liboptim.encoded_size(dtype, ELEMENTS) / ELEMENTS for dtype in ("q8", "q4")]
    columns = (
        *("Model", "Devices", "FSDP2 holds: PyTorch / ours", "A step moves: PyTorch / ours"),
        *("FSDP2 sends", "DDP sends: bf16 / 8 / 4 bits"),
    )
    lines = [markdown_head(columns)]
    for (model, params), devices in product(MODELS.items(), DEVICES):
        shard, others = params / devices, params * (devices - 1) / devices
        cells = (
            model,
            f"{devices:,}",
            gigabytes(shard * stock.held, shard * ours.held),
            # PyTorch reads gradients for the norm, reads and writes them to clip, and reads again.
            gigabytes(shard * stock.moved(4), shard * ours.moved(2)),
            gigabytes(3 * others * ours.weight),
            gigabytes(*(2 * others * width for width in (ours.weight, *formats))),
        )
        lines.append(markdown_line(cells))
    return "\n".join(lines)


if __name__ == "__main__":
    print(table())
