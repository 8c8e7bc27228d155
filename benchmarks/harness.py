"""The settings of a run, and how anything is timed."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor
from torch.optim import Optimizer

Action = Callable[[], object]

# Idle OpenMP workers spin for some milliseconds, and would slow whoever is timed next.
SETTLE_SECONDS = 0.02


@dataclass(frozen=True)
class Settings:
    small: bool
    rounds: int
    threads: int
    backward: bool
    deepspeed: bool
    programs: Path  # Where the C and C++ parts were built.
    results: Path


def wall_seconds(action: Action) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def interleave(
    contenders: Mapping[str, Action],
    rounds: int,
    before: Action = lambda: None,
    warm_up: int = 1,
    timer: Callable[[Action], float] = wall_seconds,
) -> dict[str, float]:
    """Each one's median seconds. They take turns, so that the machine's drift hits all alike."""
    times = defaultdict(list)
    for _ in range(warm_up + rounds):
        for name, action in contenders.items():
            before()
            times[name].append(timer(action))
    return {name: statistics.median(seconds[warm_up:]) for name, seconds in times.items()}


def settle() -> None:
    time.sleep(SETTLE_SECONDS)


def slots(optimizer: Optimizer) -> list[list[Tensor]]:
    """Each parameter's state as it is stored, without its counters."""
    entries = optimizer.state_dict()["state"].values()
    return [[s for s in e.values() if isinstance(s, Tensor) and s.numel() > 1] for e in entries]
