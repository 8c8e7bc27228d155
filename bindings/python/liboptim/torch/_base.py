"""What each part of a PyTorch optimizer builds on: a handle that is kept equal to it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from liboptim._controls import Controls
from liboptim.torch import _state
from liboptim.torch._backward import Evictor
from liboptim.torch._custody import Custodian, State
from liboptim.torch._mirror import Mirror, all_params


class Mirrored(Controls, torch.optim.Optimizer):
    """`state` and `param_groups` are the only truth about parameters, and are read at every call.

    The C API holds just the options of the whole optimizer, the scaler, the window and statistics,
    and any slot for which `state` has an `Offloaded`.
    """

    _rule: str
    _handle: Custodian

    @property  # type: ignore[override]
    def state(self) -> State:
        """Each parameter's slots, once the last step's outcome has made their counts final."""
        self._handle.settle()
        if "state" not in self.__dict__:
            raise AttributeError("state")  # A wrapper's __getattr__ then finds the real one.
        state: State = self.__dict__["state"]
        return state

    @state.setter
    def state(self, state: State) -> None:
        self.__dict__["state"] = state

    def _attach(self, mirror: Mirror) -> None:
        self._handle = mirror.handle
        self._mirror = mirror
        self._evictor = Evictor()

    @contextmanager
    def _configured(self, *, lr: bool = False) -> Iterator[Custodian]:
        with self._handle.lock:
            self._handle.settle()
            self._mirror.push_options(self.param_groups, lr=lr)
            yield self._handle

    @contextmanager
    def _bound(self) -> Iterator[Custodian]:
        with self._configured() as handle:
            binding = _state.bind(handle, self.state, self._mirror.push_params(self.param_groups))
            yield handle
            del binding  # It kept the state alive, whatever other threads did.

    def _number(self, param: Tensor) -> int:
        return self._numbers([param])[0]

    def _numbers(self, params: Sequence[Tensor]) -> list[int]:
        numbers = {param: number for number, param in enumerate(all_params(self.param_groups))}
        if not all(isinstance(param, Tensor) and param in numbers for param in params):
            raise ValueError("that tensor is not one of this optimizer's parameters")
        return [numbers[param] for param in params]
