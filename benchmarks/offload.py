"""The rows for state on disk, and for a step in slices."""

import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

from benchmarks.harness import Action, Settings, interleave, wall_seconds
from benchmarks.memory import peak_resident_bytes, reset_peak
from benchmarks.peers import LR, MAX_NORM
from benchmarks.races import OURS
from benchmarks.results import Result, speedup
from benchmarks.workloads import gpt2, of_shapes
from liboptim.torch import AdamW

MB = 1_000_000
BUDGET_MB = 256
TRANSFER_BYTES = 4 << 20
SLICE_MS, LATE_MS = 5, 6
FRAME_SECONDS = 0.002  # Between slices, so that the threads fall asleep as they would in an app.


class BareIo:
    """Reads and rewrites all data in the one nameless file that this process has in a folder."""

    def __init__(self, folder: str) -> None:
        inside = f"{Path(folder).resolve()}/"
        links = (link for link in Path("/proc/self/fd").iterdir() if link.is_symlink())
        (self._fd,) = (int(link.name) for link in links if os.readlink(link).startswith(inside))
        self._pieces: list[tuple[int, int]] = []
        end, size = 0, os.fstat(self._fd).st_size
        while end < size:
            try:
                start = os.lseek(self._fd, end, os.SEEK_DATA)
            except OSError:  # Only a hole is left.
                break
            end = os.lseek(self._fd, start, os.SEEK_HOLE)
            offsets = range(start, end, TRANSFER_BYTES)
            self._pieces += [(offset, min(TRANSFER_BYTES, end - offset)) for offset in offsets]
        self.bytes = sum(size for _, size in self._pieces)

    def __call__(self, threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(self._rewrite, (self._pieces[i::threads] for i in range(threads))))

    def flush(self) -> None:
        """So that no turn pays for the writes of the one before."""
        os.fsync(self._fd)

    def _rewrite(self, pieces: list[tuple[int, int]]) -> None:
        buffer = memoryview(bytearray(TRANSFER_BYTES))
        for offset, size in pieces:
            os.preadv(self._fd, [buffer[:size]], offset)
            os.pwrite(self._fd, buffer[:size], offset)


def _io_counts() -> Counter[str]:
    pairs = (line.split(":") for line in Path("/proc/self/io").read_text().splitlines())
    return Counter({key: int(count) for key, count in pairs})


def _counting(action: Action, counts: Counter[str]) -> None:
    before = _io_counts()
    action()
    counts.update(_io_counts() - before)


def _on_disk(folder: str, small: bool) -> AdamW:
    shapes = [(200_000,)] * 4 if small else [(10_000_000,)] * 100
    params = of_shapes([*shapes], torch.float32, "cpu", 1).params
    budget = (2 if small else BUDGET_MB) * MB
    return AdamW(params, lr=LR, offload="disk", offload_dir=folder, memory_budget=budget)


def disk(settings: Settings) -> Iterator[Result]:
    with tempfile.TemporaryDirectory(dir=settings.results) as folder:
        _on_disk(folder, small=True).step()  # Loads the code, which is not what is being measured.
        optimizer = _on_disk(folder, settings.small)
        reset_peak()
        before = peak_resident_bytes()

        def peak(title: str) -> Result:
            return Result(title, (peak_resident_bytes() - before) / MB, "MB", at_most=BUDGET_MB)

        for _ in range(2):
            optimizer.step()
        yield peak("a billion parameters: peak beyond weights and gradients")
        checkpoint = Path(folder, "checkpoint")
        optimizer.save(checkpoint)
        optimizer.load(checkpoint)
        checkpoint.unlink()
        optimizer.step()
        yield peak("the same, with saving and loading")
        yield from _against_bare_io(optimizer, BareIo(folder), settings)


def _against_bare_io(optimizer: AdamW, bare: BareIo, settings: Settings) -> Iterator[Result]:
    if abs(bare.bytes / optimizer.offload_stats()["disk_bytes"] - 1) > 0.01:
        raise RuntimeError("this file system does not tell which parts of a file hold data")
    loop, threaded = "bare I/O loop", f"bare I/O loop on {settings.threads} threads"
    actions: dict[str, Action] = {
        OURS: optimizer.step,
        loop: partial(bare, 1),
        threaded: partial(bare, settings.threads),
    }
    counts: dict[str, Counter[str]] = {name: Counter() for name in actions}
    counted = {name: partial(_counting, action, counts[name]) for name, action in actions.items()}
    times = interleave(counted, settings.rounds // 3 + 1, bare.flush, warm_up=0)
    yield speedup("AdamW, state on disk", times[OURS], loop, times[loop], 0.8)
    yield speedup("the same step", times[OURS], threaded, times[threaded], None)
    for name in (OURS, loop):
        cached = max(1 - counts[name]["read_bytes"] / counts[name]["rchar"], 0)
        yield Result(f"reads served by the page cache, {name}", 100 * cached, "%")


def sliced(settings: Settings) -> Iterator[Result]:
    workload = gpt2(settings.small)
    optimizer = AdamW(workload.params, lr=LR, max_grad_norm=MAX_NORM)
    optimizer.step()
    slices: list[float] = []

    def in_slices() -> float:
        first, done = len(slices), False
        slices.append(wall_seconds(partial(optimizer.begin_step, sliced=True)))
        while not done:
            time.sleep(FRAME_SECONDS)
            start = time.perf_counter()
            done = optimizer.advance(SLICE_MS)
            slices.append(time.perf_counter() - start)
        return sum(slices[first:])

    contenders: dict[str, Action] = {OURS: in_slices, "unsliced": optimizer.step}
    times = interleave(
        contenders,
        4 * settings.rounds,  # A hundredth of the slices should be several.
        workload.refill,
        warm_up=0,
        timer=lambda action: in_slices() if action is in_slices else wall_seconds(action),
    )
    punctual = sum(seconds * 1e3 < LATE_MS for seconds in slices) / len(slices)
    yield Result(f"slices of {SLICE_MS} ms that end within {LATE_MS}", 100 * punctual, "%", 99)
    yield Result(
        "clip + AdamW, all slices together",
        times[OURS] / times["unsliced"],
        "times as long",
        at_most=1.1,
        seconds=times[OURS],
        peer="unsliced",
        peer_seconds=times["unsliced"],
    )
