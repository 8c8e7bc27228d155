"""Races liboptim's step on a GPU against PyTorch's fastest, and against a copy of as many bytes."""

import argparse
import gc
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

import liboptim
from benchmarks import gpu_offload, peers, results
from benchmarks.harness import Action, interleave, wall_seconds
from benchmarks.peers import LOSS_SCALE, LR, MAX_NORM, Peer
from benchmarks.results import Result, speedup
from benchmarks.workloads import Shape, gpt2_shapes, many_shapes, of_shapes
from liboptim.torch import AdamW

OURS, COPY = "liboptim", "copy"
ADAMW_BYTES = 28  # For each parameter: four f32 are read, and three written.
BACKLOG_CYCLES = 100_000_000  # About 50 ms, which outlasts any contender's launches.


def event_seconds(action: Action) -> float:
    """The time on the GPU from the end of earlier work to the end of the action's."""
    cuda: Any = torch.cuda  # Its events have no type annotations.
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    start.record()
    action()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def behind_a_backlog(action: Action) -> float:
    """As in training, where the host runs ahead of the GPU and its own time is hidden."""
    torch.cuda._sleep(BACKLOG_CYCLES)  # type: ignore[no-untyped-call]
    return event_seconds(action)


def from_idle(action: Action) -> float:
    torch.cuda.synchronize()
    return event_seconds(action)


@dataclass(frozen=True)
class Race:
    title: str
    peer_name: str = "PyTorch fused f32"
    peer: Peer = peers.fused_adamw
    options: Mapping[str, Any] = field(default_factory=dict)
    target: float | None = None  # Both targets are for an H100.
    copy_target: float | None = None
    shapes: Callable[[bool], list[Shape]] = gpt2_shapes
    dtype: torch.dtype = torch.float32

    def __call__(self, device: str, small: bool, rounds: int) -> Iterator[Result]:
        scale = LOSS_SCALE if "loss_scale" in self.options else 1
        workload = of_shapes(self.shapes(small), self.dtype, device, scale)
        optimizer = AdamW(workload.params, lr=LR, **self.options)
        if optimizer.loss_scale != scale:
            raise RuntimeError("the loss scale is not that of the gradients")
        contenders: dict[str, Action] = {OURS: optimizer.step, self.peer_name: self.peer(workload)}
        if self.copy_target is not None:
            elements = sum(param.numel() for param in workload.params)
            contenders[COPY] = _copy(elements * ADAMW_BYTES, device)

        def race(timer: Callable[[Action], float]) -> dict[str, float]:
            clock = timer if device == "cuda" else wall_seconds
            return interleave(contenders, rounds, workload.restore, warm_up=3, timer=clock)

        busy, idle = race(behind_a_backlog), race(from_idle)
        if (skipped := optimizer.stats()["skipped_steps"]) != 0:  # They would look fast.
            raise RuntimeError(f"{skipped} steps were skipped")

        peer = self.peer_name
        yield speedup(self.title, busy[OURS], peer, busy[peer], self.target)
        if self.copy_target is not None:
            yield speedup("the same step", busy[OURS], COPY, busy[COPY], self.copy_target)
        yield speedup("from an idle GPU", idle[OURS], peer, idle[peer], None)


def _copy(traffic_bytes: int, device: str) -> Action:
    source = torch.randn(traffic_bytes // 2 // 4, device=device)
    destination = torch.empty_like(source)
    return lambda: destination.copy_(source)


CLIP = {"max_grad_norm": MAX_NORM}

ROWS: dict[str, Callable[[str, bool, int], Iterator[Result]]] = {
    "adamw": Race("AdamW", target=1.05, copy_target=0.85),
    "amp": Race(
        "unscale + check + clip + AdamW",
        "PyTorch GradScaler + clip + fused",
        peers.scaled_adamw,
        {**CLIP, "loss_scale": "dynamic"},
        target=1.5,
    ),
    "8bit": Race("AdamW, 8-bit state", options={"state_bits": 8}, target=1.3),
    "4bit": Race("AdamW, 4-bit state", options={"state_bits": 4}),
    "bf16": Race(
        "bf16 at f32 precision, clip",
        "PyTorch f32 master + clip + fused",
        peers.master_adamw,
        CLIP,
        dtype=torch.bfloat16,
    ),
    "tensors": Race("2,000 tensors of 1,024", shapes=many_shapes),
    "offload-memory": gpu_offload.memory,
    "offload-time": gpu_offload.training_time,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("device", choices=("cuda", "cpu"), help="cpu only checks the harness")
    add("--rounds", type=int, default=21, help="timings behind each median (default: 21)")
    add("--small", action="store_true", help="tiny shapes, likewise")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("this PyTorch finds no CUDA device")

    torch.set_num_threads(1)  # Idle workers would spin beside the thread that launches.
    name = torch.cuda.get_device_name() if args.device == "cuda" else "No GPU"
    print(f"{name}, PyTorch {torch.__version__}, liboptim {liboptim.__version__}. ", end="")
    print("x is speed: the peer's median time over liboptim's. Targets are for an H100.\n")
    print(results.markdown_head(results.COLUMNS), flush=True)
    for row, measure in ROWS.items():
        for result in measure(args.device, args.small, args.rounds):
            print(results.describe(row, result), flush=True)
        gc.collect()  # Optimizers sit in reference cycles, and hold gigabytes.


if __name__ == "__main__":
    main()
