"""Room on a disk for copies of offloaded slots."""

import mmap
import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO

import torch
from torch import Tensor

from liboptim._library import info
from liboptim._types import OptionValue

_ALIGNMENT = 64  # As PyTorch's own allocations have.


def on_disk(outlines: Sequence[Tensor], folder: OptionValue) -> Iterator[Tensor]:
    """Tensors that map one nameless file. Fill each before asking for the next: its pages then
    leave the process, until it is read."""
    sizes = [(each.nbytes // _ALIGNMENT + 1) * _ALIGNMENT for each in outlines]
    with tempfile.TemporaryFile(dir=str(folder or info()["offload_dir"])) as file:
        _reserve(file, sum(sizes))  # Or a full disk would kill the process.
        mapping = mmap.mmap(file.fileno(), sum(sizes))
    offset = 0
    for each, size in zip(outlines, sizes, strict=True):
        flat = torch.frombuffer(mapping, dtype=each.dtype, count=each.numel() or 1, offset=offset)
        yield flat.as_strided(each.shape, each.stride())
        if hasattr(mmap, "MADV_DONTNEED"):  # Windows takes the pages back by itself.
            mapping.madvise(mmap.MADV_DONTNEED)
        offset += size


def _reserve(file: IO[bytes], size: int) -> None:
    if hasattr(os, "posix_fallocate"):
        return os.posix_fallocate(file.fileno(), 0, size)
    zeros = bytes(1 << 20)
    file.writelines(zeros[: size - start] for start in range(0, size, len(zeros)))
    file.flush()
