"""Runs a function on several gloo ranks, which talk over the loopback interface."""

import os
import tempfile
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from unittest import mock

import torch
import torch._dynamo  # Each rank would otherwise import these for itself.
import torch.distributed as dist
import torch.distributed.checkpoint.state_dict
import torch.multiprocessing


def on_ranks(count, body):
    """Calls `body(rank)` in so many forked processes, and returns what each one did."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = (count, body, Path(folder))
        torch.multiprocessing.start_processes(_run, arguments, count, start_method="fork")
        return [torch.load(Path(folder, str(rank)), weights_only=False) for rank in range(count)]


@contextmanager
def counting(collective):
    """Gives a mock that notes each call of that function of torch.distributed."""
    with mock.patch.object(dist, collective, wraps=getattr(dist, collective)) as calls:
        yield calls


def _run(rank, count, body, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)  # Or PyTorch's threads race to rebuild its pool after the fork.
    store = dist.FileStore(str(folder / "store"), count)
    dist.init_process_group(
        "gloo", store=store, rank=rank, world_size=count, timeout=timedelta(minutes=1)
    )
    torch.save(body(rank), folder / str(rank))
    dist.barrier()
    dist.destroy_process_group()
