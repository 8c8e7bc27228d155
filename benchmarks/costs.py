"""Rows that time something other than a step against another library's."""

import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.bare_loop import BareLoop
from benchmarks.harness import Settings, interleave, slots
from benchmarks.peers import LR
from benchmarks.races import BARE, OURS
from benchmarks.results import Result, speedup
from benchmarks.workloads import gpt2, many_tensors
from liboptim.torch import AdamW


def accumulate(settings: Settings) -> Iterator[Result]:
    workload = gpt2(settings.small)
    optimizer = AdamW(workload.params, lr=LR)
    optimizer.accumulate()  # The first of a window only copies.
    sums = [[optimizer.state[param]["grad_sum"]] for param in workload.params]
    tensors = list(zip(workload.grads, sums, strict=True))
    bare = BareLoop(settings.programs, tensors, settings.threads)
    times = interleave({OURS: optimizer.accumulate, BARE: bare}, settings.rounds, workload.refill)
    yield speedup("adding a micro-batch", times[OURS], BARE, times[BARE], 0.9)


def save(settings: Settings) -> Iterator[Result]:
    workload = gpt2(settings.small)
    optimizer = AdamW(workload.params, lr=LR)
    optimizer.step()
    state = [slot.numpy().data for each in slots(optimizer) for slot in each]
    with tempfile.TemporaryDirectory(dir=settings.results) as folder:
        path = Path(folder, "checkpoint")

        def write() -> None:
            with path.open("wb") as file:
                file.writelines(state)
                file.flush()
                os.fsync(file.fileno())

        def remove() -> None:
            path.unlink(missing_ok=True)
            os.sync()

        contenders = {OURS: lambda: optimizer.save(path), "write": write}
        times = interleave(contenders, settings.rounds // 3 + 1, remove, warm_up=0)
    yield speedup("saving AdamW's state", times[OURS], "write + fsync", times["write"], 0.8)


def growth(settings: Settings) -> Iterator[Result]:
    steps = {
        str(count): AdamW(many_tensors(settings.small, count).params, lr=LR).step
        for count in (2_000, 20_000)
    }
    few, many = interleave(steps, settings.rounds).values()
    yield Result(
        "20,000 tensors of 1,024",
        many / few,
        "times as long",
        at_most=11,  # Linear, and a tenth for noise.
        seconds=many,
        peer="2,000 of them",
        peer_seconds=few,
    )


def latency(settings: Settings) -> Iterator[Result]:
    batches = subprocess.check_output([settings.programs / "latency"], text=True)
    seconds = statistics.median(float(line) for line in batches.split())
    yield Result("AdamW on 256 elements, from C", seconds * 1e6, "µs", at_most=2)


def denormal(settings: Settings) -> Iterator[Result]:
    """After one gradient, the first moment decays through the denormals from about step 750."""
    elements = 2**10 if settings.small else 2**18  # In cache, so that memory hides no arithmetic.
    idle, busy = (torch.ones(elements, requires_grad=True) for _ in range(2))
    steps = {}
    for name, param in {"idle": idle, "busy": busy}.items():
        param.grad = torch.full_like(param, 1e-3)
        steps[name] = AdamW([param], lr=LR).step
        steps[name]()
    idle.grad = torch.zeros_like(idle)
    windows = [interleave(steps, 100, warm_up=0) for _ in range(12)]
    worst = max(windows, key=lambda times: times["idle"] / times["busy"])
    yield Result(
        "1,200 steps of zero gradients, the worst 100",
        worst["idle"] / worst["busy"],
        "times as long",
        at_most=1.1,  # Flat, and a tenth for noise.
        seconds=worst["idle"],
        peer="ordinary gradients",
        peer_seconds=worst["busy"],
    )
