"""Takes each gradient off its device as soon as the backward pass has finished it."""

import weakref
from collections import deque
from collections.abc import Container, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from liboptim.torch._dtensors import shard_for, spread_like

IN_FLIGHT_BYTES = 64 << 20  # Backward waits for its copies once they hold more of the device.


class _Lane:
    """Copies from one device to the host, on a stream beside that of the backward pass."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._api: Any = torch.get_device_module(device)  # The CPU's streams do nothing.
        self._stream = self._api.Stream() if device.type == "cpu" else self._api.Stream(device)
        # Each gradient being read, the stream that would reuse its memory, and the copy's end.
        self._in_flight: deque[tuple[Tensor, Any, Any]] = deque()
        self._bytes = 0

    def send(self, grad: Tensor, earlier: Tensor | None) -> Tensor:
        """The sum of the two, on the host. The device adds them, as autograd would have it do."""
        source, copied = self._api.current_stream(self._device), self._api.Event()
        self._stream.wait_stream(source)
        with self._api.stream(self._stream):
            if earlier is None:
                pinned = self._device.type != "cpu"
                host = torch.empty(grad.shape, dtype=grad.dtype, device="cpu", pin_memory=pinned)
                host.copy_(grad, non_blocking=True)
            else:
                total = earlier.to(self._device, non_blocking=True).add_(grad)
                host = earlier.copy_(total, non_blocking=True)
            copied.record(self._stream)
        self._in_flight.append((grad, source, copied))
        self._bytes += grad.nbytes
        self._let_go()
        return host

    def finish(self) -> None:
        """Waits until the host has all that was sent."""
        arrived = self._api.Event()
        arrived.record(self._stream)
        arrived.synchronize()
        self._in_flight.clear()
        self._bytes = 0

    def _let_go(self) -> None:
        """Unlike record_stream(), it frees memory at once for a host that runs ahead."""
        while self._in_flight and (self._bytes > IN_FLIGHT_BYTES or self._in_flight[0][2].query()):
            grad, source, copied = self._in_flight.popleft()
            source.wait_event(copied)
            self._bytes -= grad.nbytes


class Evictor:
    """While it is `enabled`, gradients gather here in place of `.grad`, until a step takes them."""

    def __init__(self) -> None:
        self.enabled = False
        self._hooks: dict[Tensor, RemovableHandle] = {}
        self._lanes: dict[torch.device, _Lane] = {}
        self._grads: dict[Tensor, Tensor] = {}

    def __del__(self) -> None:
        for hook in self._hooks.values():
            hook.remove()
        self._finish()

    def watch(self, params: Sequence[Tensor]) -> None:
        """Hooks these parameters, and gives any others their gradients back."""
        (_enabled.add if self.enabled else _enabled.discard)(self)
        if self.enabled:
            _guard_stock_optimizers()
        wanted = {p for p in params if self.enabled and p.requires_grad and not is_lazy(p)}
        for param in self._hooks.keys() - wanted:
            self._hooks.pop(param).remove()
            self._give_back(param)
        for param in wanted - self._hooks.keys():
            hook = partial(_on_gradient, weakref.ref(self))
            self._hooks[param] = param.register_post_accumulate_grad_hook(hook)  # type: ignore[no-untyped-call]

    def gradients(self, params: Sequence[Tensor]) -> list[Tensor | None]:
        """Each parameter's, wherever it is."""
        check_none_evicted(params, but_by=self)
        if not self.enabled:
            return [param.grad for param in params]
        self.watch(params)
        self._finish()
        if any(param.grad is not None for param in self._grads):
            raise RuntimeError(
                "a parameter has a .grad beside its evicted gradient: evict_grads() does not work "
                "with code that sets .grad after backward, such as DistributedDataParallel"
            )
        return [self._grads.get(param, param.grad) for param in params]

    def forget(self, but: Container[Tensor] = frozenset()) -> None:
        self._grads = {param: grad for param, grad in self._grads.items() if param in but}

    def _evict(self, param: Tensor) -> None:
        grad = param.grad
        if grad is None or grad.layout != torch.strided:
            return
        if grad.device not in self._lanes:
            self._lanes[grad.device] = _Lane(grad.device)
        shard = shard_for(param, grad).detach()
        self._grads[param] = self._lanes[grad.device].send(shard, self._grads.get(param))
        param.grad = None

    def _give_back(self, param: Tensor) -> None:
        if param in self._grads:
            self._finish()
            grad = spread_like(param, self._grads.pop(param).to(param.device))
            param.grad = grad if param.grad is None else grad.add_(param.grad)

    def _finish(self) -> None:
        for lane in self._lanes.values():
            lane.finish()


_enabled: weakref.WeakSet[Evictor] = weakref.WeakSet()


def check_none_evicted(params: Sequence[Tensor], but_by: Evictor | None = None) -> None:
    """For code that reads `.grad`, and would take an evicted gradient for none."""
    for evictor in _enabled:
        if evictor is not but_by and not evictor._hooks.keys().isdisjoint(params):
            raise RuntimeError(
                "an optimizer's evict_grads() takes these gradients, so only its step can use "
                "them: clip with its max_grad_norm, or call evict_grads(False)"
            )


@cache
def _guard_stock_optimizers() -> None:
    """They would skip every step. Other classes may be wrappers around the one that evicts."""

    def check(optimizer: torch.optim.Optimizer, *_: object) -> None:
        if type(optimizer).__module__.startswith("torch.optim."):
            for group in optimizer.param_groups:
                check_none_evicted(group["params"])

    register_optimizer_step_pre_hook(check)


def _on_gradient(evictor: weakref.ref[Evictor], param: Tensor) -> None:
    if (alive := evictor()) is not None:
        alive._evict(param)
