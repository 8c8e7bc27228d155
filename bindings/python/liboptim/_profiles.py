"""Profiles for kinds of hardware, and the power governor."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from liboptim import _native as native
from liboptim._arrays import ENCODED_DTYPES, FLOAT_DTYPES
from liboptim._controls import Controls
from liboptim._options import ALL_GROUPS, get_option
from liboptim._types import OptionValue

_DTYPE_NAMES = {code: name for name, code in (FLOAT_DTYPES | ENCODED_DTYPES).items()}


@dataclass(frozen=True, slots=True, kw_only=True)
class Profile:
    """The options that a profile has set, and what it leaves to you. None is no advice."""

    options: dict[str, OptionValue]
    weight_dtype: Any
    """To cast the weights to: a name, or from a PyTorch optimizer a `torch.dtype`."""
    grad_dtype: str | None
    """To `encode` each gradient as, once it is finished."""
    threads: int | None
    """For `set_num_threads`."""
    slice_ms: float | None
    """For `advance`."""
    total_bytes: int
    """The most that weights, gradients and state will take, if the dtypes are followed."""
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True, slots=True, kw_only=True)
class Power:
    """Where the governor stands."""

    bits: int
    grad_dtype: str
    """To `encode` gradients as."""
    watts: float
    """Of the last update that was judged."""
    estimated: bool
    """Whether that is an estimate, and no reading."""
    bytes_moved: int
    """By the kernels, for the last update and its window."""


class Profiles(Controls):
    """A profile sets ordinary options for all groups, which `set_options` can then override.

    Too little memory is a ValueError that says how much is needed, and changes nothing.
    """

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
