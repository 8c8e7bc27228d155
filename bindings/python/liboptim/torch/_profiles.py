"""Profiles, for optimizers whose groups and frozen parameters PyTorch knows best."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from liboptim._profiles import Profile, Profiles
from liboptim._types import OptionInput
from liboptim.torch._mirror import Group, Mirror, all_params


class TorchProfiles(Profiles):
    param_groups: list[Group]
    _mirror: Mirror

    if TYPE_CHECKING:

        def set_options(self, group: int | None = None, **options: OptionInput) -> None: ...

    def _cuda_index(self) -> int:
        return next((p.device.index for p in all_params(self.param_groups) if p.is_cuda), 0)

    def _use_profile(self, use: Callable[..., Any], *hardware: float) -> Profile:
        with self._handle.lock:
            profile = super()._use_profile(use, *hardware)
            self.set_options(None, **profile.options)
            # At once, or a return to the value from before would look like no change.
            self._mirror.push_options(self.param_groups, lr=False)
        dtype = profile.weight_dtype and getattr(torch, profile.weight_dtype)
        return replace(profile, weight_dtype=dtype)
