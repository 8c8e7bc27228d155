"""Packed bytes as a table with a row for each block, so that they can be cut between ranks."""

import torch
from torch import Tensor

BLOCK = 64  # Elements.
UNIT_BYTES = 4  # The codes of all blocks come first, and then so many bytes for each.


def count(elements: int) -> int:
    return -(-elements // BLOCK)


def split(packed: Tensor, block_bytes: int) -> tuple[Tensor, Tensor]:
    """Views of the codes and of the units."""
    blocks, code_bytes = len(packed) // block_bytes, block_bytes - UNIT_BYTES
    codes, units = packed[: blocks * code_bytes], packed[blocks * code_bytes :]
    return codes.view(blocks, code_bytes), units.view(blocks, UNIT_BYTES)


def join(codes: Tensor, units: Tensor) -> Tensor:
    """The reverse. It copies nothing if they are still the views that `split` gave."""
    codes, units = codes.flatten(), units.flatten()
    same_memory = codes.untyped_storage().data_ptr() == units.untyped_storage().data_ptr()
    if same_memory and codes.data_ptr() + len(codes) == units.data_ptr():
        return codes.as_strided([len(codes) + len(units)], [1])
    return torch.cat([codes, units])
