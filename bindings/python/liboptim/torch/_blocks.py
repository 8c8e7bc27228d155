"""The blocks of a packed tensor."""

import torch
from torch import Tensor

BLOCK = 64  # Elements.


def block_count(elements: int) -> int:
    return -(-elements // BLOCK)


def split_blocks(packed: Tensor, code_bytes: int, unit_bytes: int) -> tuple[Tensor, Tensor]:
    """Views of the codes, which come first, and of the units, with a row for each block."""
    blocks = len(packed) // (code_bytes + unit_bytes)
    codes, units = packed[: blocks * code_bytes], packed[blocks * code_bytes :]
    return codes.view(blocks, code_bytes), units.view(blocks, unit_bytes)


def join_blocks(codes: Tensor, units: Tensor) -> Tensor:
    """The reverse. It copies nothing if they are still the views that `split_blocks` gave."""
    codes, units = codes.flatten(), units.flatten()
    same_memory = codes.untyped_storage().data_ptr() == units.untyped_storage().data_ptr()
    if same_memory and codes.data_ptr() + len(codes) == units.data_ptr():
        return codes.as_strided([len(codes) + len(units)], [1])
    return torch.cat([codes, units])
