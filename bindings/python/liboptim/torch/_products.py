"""PyTorch's matrix products, for the runtime's matrix stage."""

import torch
from torch.utils.dlpack import from_dlpack

from liboptim._arrays import Lent
from liboptim.torch import _private


def multiply(out: Lent, alpha: float, a: Lent, b: Lent, beta: float, c: Lent) -> None:
    with _private.modes_off():
        operands = map(from_dlpack, (c, a, b))
        torch.baddbmm(*operands, beta=beta, alpha=alpha, out=from_dlpack(out))
