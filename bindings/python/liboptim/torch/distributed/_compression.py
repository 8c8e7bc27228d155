"""Averages DistributedDataParallel's gradients in 8 or 4 bits."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import GradBucket  # type: ignore[attr-defined]
from torch.futures import Future

from liboptim._arrays import Encoded
from liboptim._gradients import decode, encode, encoded_size
from liboptim.torch._blocks import BLOCK, block_count, join_blocks, split_blocks
from liboptim.torch._private import after_backward


class _Errors(NamedTuple):
    """What rounding has lost of a bucket, and will add to it next time."""

    params: list[int]  # By id, since DDP regroups its buckets after the first step.
    own: Tensor  # Of this rank's gradients.
    mean: Tensor  # Of the share of the mean that this rank takes.


class CompressionState:
    """The state of `compression_hook`. It counts what this rank sends.

    `bytes_uncompressed` is what a ring all-reduce would have sent in place of `bytes_sent`.
    """

    def __init__(self, process_group: dist.ProcessGroup | None = None, *, bits: int = 8) -> None:
        if bits not in (4, 8):
            raise ValueError(f"bits must be 8 or 4, not {bits!r}")
        self.bytes_sent = 0
        self.bytes_uncompressed = 0
        self._group = process_group
        self._dtype = f"q{bits}"
        self._block_bytes, self._code_bytes = encoded_size(self._dtype, BLOCK), BLOCK * bits // 8
        self._errors: dict[int, _Errors] = {}
        self._exchanges: list[Iterator[bool]] = []

    def _exchange(self, bucket: GradBucket, done: Future[Tensor]) -> Iterator[bool]:
        """Sends each rank its share of the bucket, to average and to send back to all. It pauses
        while each collective runs."""
        grads, ranks = bucket.buffer(), dist.get_world_size(self._group)
        share = -(-block_count(len(grads)) // ranks)  # In blocks.
        errors = self._errors_of(bucket, share * BLOCK)
        outgoing = self._encode(grads, errors.own, ranks * share)
        incoming = torch.empty_like(outgoing)
        work: Any = dist.all_to_all_single(incoming, outgoing, group=self._group, async_op=True)
        self.bytes_sent += 2 * (ranks - 1) * share * self._block_bytes
        self.bytes_uncompressed += 2 * (ranks - 1) * grads.nbytes // ranks
        yield True
        work.wait()
        shares = self._decode(incoming, errors.mean.new_empty(ranks * share * BLOCK))
        mean = self._encode(shares.view(ranks, -1).mean(0), errors.mean, share)
        del shares, outgoing  # Or they would last through the pause.
        work = dist.all_gather(list(incoming.chunk(ranks)), mean, group=self._group, async_op=True)
        yield True
        work.wait()
        done.set_result(self._decode(incoming, grads))

    def _advance(self) -> None:
        """Moves each bucket on by one stage.

        Callbacks on futures could start the ranks' collectives in different orders. This way they
        still overlap the backward pass, for as long as a bucket takes to fill.
        """
        exchanges, self._exchanges = self._exchanges, []
        self._exchanges = [each for each in exchanges if next(each, False)]

    def _finish(self) -> None:
        while self._exchanges:
            self._advance()

    def _errors_of(self, bucket: GradBucket, share: int) -> _Errors:
        params, errors = list(map(id, bucket.parameters())), self._errors.get(bucket.index())
        if errors is None or errors.params != params:
            own = torch.zeros_like(bucket.buffer(), dtype=torch.float32)
            errors = self._errors[bucket.index()] = _Errors(params, own, own.new_zeros(share))
        return errors

    def _encode(self, values: Tensor, error: Tensor, blocks: int) -> Tensor:
        """A row for each block, and rows of zeros up to so many."""
        packed = values.new_empty(encoded_size(self._dtype, len(values)), dtype=torch.uint8)
        encode(values, self._dtype, error=error, out=packed)
        rows = packed.new_zeros(blocks, self._block_bytes)
        codes, units = split_blocks(packed, self._code_bytes, self._block_bytes - self._code_bytes)
        torch.cat([codes, units], dim=1, out=rows[: len(codes)])
        return rows

    def _decode(self, rows: Tensor, out: Tensor) -> Tensor:
        used = rows[: block_count(len(out))]
        packed = join_blocks(used[:, : self._code_bytes], used[:, self._code_bytes :])
        decode(Encoded(packed, self._dtype, out.shape), out=out)
        return out


def compression_hook(state: CompressionState, bucket: GradBucket) -> Future[Tensor]:
    """For `register_comm_hook`. Every rank gets the same bits, and an inf or a NaN reaches all."""
    grads = bucket.buffer()
    done: Future[Tensor] = Future(devices=None if grads.is_cpu else [grads.device])
    state._exchanges.append(state._exchange(bucket, done))
    state._advance()
    if bucket.is_last():
        state._finish()
    else:  # With skip_all_reduce_unused_params, the last bucket may never come.
        after_backward(state._finish)
    return done
