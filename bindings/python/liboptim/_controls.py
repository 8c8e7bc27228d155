"""The calls that read the same on `liboptim.Optimizer` and on the PyTorch optimizers."""

import math
import operator
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from liboptim import _native as native
from liboptim._arrays import ENCODED_DTYPES, FLOAT_DTYPES
from liboptim._handle import Handle
from liboptim._options import ALL_GROUPS, get_option
from liboptim._types import (
    FilePath,
    MemoryPlan,
    OffloadStats,
    Power,
    Profile,
    Stats,
    StepResult,
    Window,
)

_DTYPE_NAMES = {code: name for name, code in (FLOAT_DTYPES | ENCODED_DTYPES).items()}


class Controls:
    _handle: Handle

    @contextmanager
    def _configured(self) -> Iterator[Handle]:
        """The handle, locked, with its options up to date."""
        with self._handle.lock:
            self._handle.wait()
            yield self._handle

    @contextmanager
    def _bound(self) -> Iterator[Handle]:
        """The same, with its parameters and their state up to date too."""
        with self._configured() as handle:
            yield handle

    @property
    def last_step(self) -> StepResult | None:
        """The result of the latest `step`, `accumulate`, `flush`, `apply` or `begin_step`."""
        return self._handle.last_step

    def advance(self, milliseconds: float) -> bool:
        """Lets a begun step run for about that long at most, and says whether it is over."""
        with self._handle.lock:
            return self._handle.advance(milliseconds)

    def wait(self, group: int | None = None) -> None:
        """Waits until a begun step is over, or just until it has updated this group's weights."""
        with self._handle.lock:
            if group is None:
                self._handle.wait()
            else:
                self._handle.wait_for(operator.index(group))

    def window(self) -> Window:
        """Where accumulation stands, and whether the next `step` will update."""
        with self._configured() as handle:
            raw = native.optim_get_window(handle.c)
        return Window(
            count=raw.count,
            length=raw.length,
            weight=raw.weight,
            next_updates=bool(raw.next_updates),
        )

    def discard(self) -> None:
        """Empties the window without updating."""
        with self._bound() as handle:
            handle.discard()

    @property
    def loss_scale(self) -> float:
        """What to multiply the next loss by; 1 without scaling."""
        with self._handle.lock:
            self._handle.wait()
            return float(native.optim_get_loss_scale(self._handle.c))

    def share_scaler(self, source: "Controls") -> None:
        """Takes the scaler of `source`, which from now on moves only in `update_scale`."""
        # One order for all threads, so that two opposite calls cannot wait for each other.
        first, second = sorted((self._handle, source._handle), key=id)
        with first.lock, second.lock:
            first.wait()
            second.wait()
            native.optim_share_scaler(self._handle.c, source._handle.c)

    def update_scale(self) -> None:
        """Moves a shared scale. Call it on any one of the optimizers, once all have stepped."""
        with self._handle.lock:
            self._handle.wait()
            native.optim_update_scale(self._handle.c)

    def reset_scaler(self) -> None:
        """Returns the scale to `init_scale`, and clears the scaler's counters."""
        with self._handle.lock:
            self._handle.wait()
            native.optim_reset_scaler(self._handle.c)

    def stats(self) -> Stats:
        """Counts, times, bytes of state, and how the loss scale is faring."""
        with self._bound() as handle:
            raw = native.optim_get_stats(handle.c)
            return cast(Stats, _fields(raw, Stats))

    def offload_stats(self) -> OffloadStats:
        """The bytes in each tier, and what moving them has cost."""
        with self._bound() as handle:
            raw = native.optim_get_offload_stats(handle.c)
            return cast(OffloadStats, _fields(raw, OffloadStats))

    def reset_stats(self) -> None:
        """Clears counts, times and the peak. What steers training stays."""
        with self._bound() as handle:
            native.optim_reset_stats(handle.c)

    def plan_memory(self) -> MemoryPlan:
        """The bytes that training will need with the present options. Allocates nothing."""
        with self._bound() as handle:
            return cast(MemoryPlan, _fields(native.optim_plan_memory(handle.c), MemoryPlan))

    def plan_headroom(self, budget_bytes: int, item_bytes: int = 1) -> int:
        """How many items, such as samples, fit the budget beside the plan's total."""
        sizes = operator.index(budget_bytes), operator.index(item_bytes)
        with self._bound() as handle:
            return int(native.optim_plan_headroom(handle.c, *sizes))

    def save(self, path: FilePath) -> None:
        """Writes everything but the weights to a safetensors file, replacing it atomically."""
        with self._bound() as handle:
            native.optim_save(handle.c, os.fsencode(path))

    # A profile sets ordinary options for all groups, which `set_options` can then override. Too
    # little memory is a ValueError that says how much is needed, and changes nothing.

    def use_gpu_profile(
        self,
        memory_bytes: int | None = None,
        compute_capability: tuple[int, int] | None = None,
        *,
        device: int | None = None,
    ) -> Profile:
        """Fits training into 75% of a GPU's memory.

        What is not given is asked of the parameters' GPU, or else of this CUDA `device`.
        """
        memory = capability = native.OPTIM_DETECT
        if memory_bytes is not None:
            memory = operator.index(memory_bytes)
        if compute_capability is not None:
            major, minor = map(operator.index, compute_capability)
            capability = 10 * major + minor
        index = self._cuda_index() if device is None else operator.index(device)
        return self._use_profile(native.optim_use_gpu_profile, memory, capability, index)

    def use_mobile_profile(self, memory_bytes: int, cores: int, latency_ms: float) -> Profile:
        """Fits it into 80% of a phone's, in slices that hold the app up for at most that long."""
        hardware = operator.index(memory_bytes), operator.index(cores), float(latency_ms)
        return self._use_profile(native.optim_use_mobile_profile, *hardware)

    def use_edge_profile(self, memory_bytes: int, power_budget: float, bits: int = 8) -> Profile:
        """Fits it into that memory, under a governor of so many watts that starts at `bits`."""
        hardware = operator.index(memory_bytes), float(power_budget), operator.index(bits)
        return self._use_profile(native.optim_use_edge_profile, *hardware)

    def report_power(self, watts: float | None) -> None:
        """Gives the governor a reading. None says that no more will come.

        Without readings, the width moves only if `watts_per_byte` is set.
        """
        with self._configured() as handle:
            native.optim_report_power(handle.c, math.nan if watts is None else float(watts))

    def power(self) -> Power:
        """The governor's width, and the power that it last saw. It needs a `power_budget`."""
        with self._configured() as handle:
            raw = native.optim_get_power(handle.c)
        return Power(
            bits=raw.bits,
            grad_dtype=_DTYPE_NAMES[raw.grad_dtype],
            watts=raw.watts,
            estimated=bool(raw.estimated),
            bytes_moved=raw.bytes_moved,
        )

    def _cuda_index(self) -> int:
        return 0

    def _use_profile(self, use: Callable[..., Any], *hardware: float) -> Profile:
        with self._bound() as handle:
            raw = use(handle.c, *hardware)
            return Profile(
                options={key: get_option(handle.c, ALL_GROUPS, key) for key in raw.keys.split(",")},
                weight_dtype=_DTYPE_NAMES.get(raw.weight_dtype),
                grad_dtype=_DTYPE_NAMES.get(raw.grad_dtype),
                threads=raw.threads or None,
                slice_ms=raw.slice_ms or None,
                total_bytes=raw.total_bytes,
                _text=raw.text,
            )


def chosen_groups(groups: Iterable[int] | None) -> list[int]:
    """For `begin_step`. To the C API, no groups are all of them."""
    if groups is None:
        return []
    if chosen := [operator.index(group) for group in groups]:
        return chosen
    raise ValueError("groups is empty; None stands for all of them")


def _fields(struct: object, report: type) -> dict[str, object]:
    return {name: kind(getattr(struct, name)) for name, kind in report.__annotations__.items()}
