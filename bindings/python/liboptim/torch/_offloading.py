"""The calls that move a PyTorch optimizer's state, weights and gradients by hand."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from liboptim import _native as native
from liboptim.torch import _state
from liboptim.torch._base import Mirrored
from liboptim.torch._mirror import all_params


class Offloading(Mirrored):
    def prefetch(self, *params: Tensor) -> None:
        """Starts to bring these parameters' state back, and keeps it before all others'."""
        with self._handed_over():
            self._handle.prefetch(self._numbers(params))

    def evict(self, *params: Tensor) -> None:
        """Offloads these parameters' state, until it is prefetched."""
        with self._handed_over():
            native.optim_evict(self._handle.c, self._numbers(params))

    def park(self, *params: Tensor) -> None:
        """Offloads these weights and frees their memory. Any use of one fetches it."""
        with self._bound() as handle:
            for number, param in zip(self._numbers(params), params, strict=True):
                self._handle.parking.park(handle, number, param)

    def fetch(self, *params: Tensor) -> None:
        """Gives parked parameters their weights back, in new memory."""
        with self._configured() as handle:
            self._numbers(params)
            for param in params:
                self._handle.parking.fetch(handle, param)

    def evict_grads(self, enabled: bool = True) -> None:
        """From now on, each gradient goes to the host as soon as backward has finished it.

        `.grad` stays None. Backward passes add up until a step takes their sum, or `zero_grad`.
        """
        with self._handle.lock:
            self._evictor.enabled = enabled
            self._evictor.watch(all_params(self.param_groups))

    @contextmanager
    def _handed_over(self) -> Iterator[None]:
        with self._configured():
            params = self._mirror.push_params(self.param_groups)
            binding = _state.hand_over(self._handle, self.state, params)
            yield
            del binding  # It kept the state alive, whatever other threads did.
