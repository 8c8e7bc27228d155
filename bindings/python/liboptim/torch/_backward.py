"""Feeds each gradient to an open step as soon as the backward pass has finished it."""

import warnings
import weakref
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.utils.hooks import RemovableHandle

from liboptim import _native as native
from liboptim._options import ALL_GROUPS, get_option
from liboptim.torch import _outsiders, _private, _stepping
from liboptim.torch._dtensors import local, shard_for
from liboptim.torch._forms import eager
from liboptim.torch._heap import Heap
from liboptim.torch._slots import Call
from liboptim.torch._sync import Sync, all_params

# Gradients wait in `.grad` until they are this share of the model, or this many elements. Small
# ones so share a call, and on a GPU its launches.
MOST_CALLS = 256
LEAST_ELEMENTS = 1 << 16


class Feeder:
    """The hooks of one optimizer, which has none unless `in_backward` is set."""

    def __init__(self, optimizer: torch.optim.Optimizer, sync: Sync) -> None:
        self._optimizer, self._sync, self._handle = weakref.ref(optimizer), sync, sync.handle
        self.hooks: dict[Tensor, RemovableHandle] = {}
        self.is_on = False  # Even while every parameter is frozen.
        self.weight = 1.0  # Of the open step.
        self._enough = LEAST_ELEMENTS
        self._waiting: dict[Any, dict[Tensor, None]] = {}  # By the stream that made them.
        self._elements: dict[Any, int] = {}
        self._passes: set[int] = set()  # Those that will call _end_pass(), unless they fail.
        self._has_opened = False  # Whether any step ever has.
        self._taken: set[Tensor] = set()  # By the open step.
        self._has_ended = False  # Whether a whole pass has, since the step opened.
        # The optimizer is surveyed once for each pass, and not for each gradient.
        self._call: Call | None = None
        self._pass, self._serving = -1, ExitStack()
        self._said: set[str] = set()
        self._heap = Heap()

    def __del__(self) -> None:
        self.unhook([*self.hooks])

    @property
    def fed(self) -> int:
        """What the open step does with its gradients."""
        if not self._has_opened:
            return int(native.OPTIM_FED_NOT)
        self._handle.wait()
        return int(native.optim_get_fed(self._handle.c))

    def watch(self, groups: Iterable[Any]) -> None:
        """Hooks the parameters that train, and takes them from any other optimizer's hooks."""
        self._handle.wait()
        self.is_on = bool(get_option(self._handle.c, ALL_GROUPS, "in_backward"))
        params = all_params(groups) if self.is_on else []
        wanted = {param for param in params if param.requires_grad and not is_lazy(param)}
        self.unhook(self.hooks.keys() - wanted)
        if not (new := wanted - self.hooks.keys()):
            return
        _outsiders.enrol(self, new)
        self._enough = max(LEAST_ELEMENTS, sum(map(Tensor.numel, wanted)) // MOST_CALLS)
        self._heap = Heap([*map(local, wanted)])
        hook = partial(_on_gradient, weakref.ref(self))
        for param in new:
            self.hooks[param] = param.register_post_accumulate_grad_hook(hook)

    def takes_from(self, params: Collection[Tensor]) -> bool:
        return any(param in self.hooks and not _waits_for_ranks(param) for param in params)

    def unhook(self, params: Iterable[Tensor]) -> None:
        for param in params:
            self.hooks.pop(param).remove()

    def open(self, call: Call, weight: float) -> None:
        sync, parked = self._sync, self._handle.parked
        pairs = zip(call.params, call.shards, strict=True)
        weights = [part if p in self.hooks and p not in parked else None for p, part in pairs]
        self._handle.open_step(_stepping.checked_weights(sync, call, weights), weight)
        self._has_opened, self.weight, self._has_ended = True, weight, False
        self._taken.clear()
        self._heap.open()
        _outsiders.wrap_imported()
        if not native.optim_feeding_saves_memory(self._handle.c):
            self._say_once(
                "in_backward saves no memory while max_grad_norm or other clipping, "
                "skip_nonfinite, a loss scale, Prodigy or the value 'sum' needs all gradients "
                "summed: set accumulator_bits or offload, or turn that off. max_tensor_norm needs "
                "no sums, and a Trainer clips unless its max_grad_norm is 0"
            )

    def check_none_replaced(self) -> None:
        """Before a call that takes `.grad` too. A whole pass leaves nothing waiting there."""
        if self._has_ended and self.fed and any(p.grad is not None for p in self._taken):
            raise RuntimeError(
                "a parameter has been given a .grad, which cannot replace the gradient that "
                "in_backward has taken: change gradients in a hook from register_hook"
            )

    def leave(self) -> None:
        """Before a call that takes whatever still waits in `.grad`, or drops it."""
        self._waiting.clear()
        self._elements.clear()
        self._passes.clear()
        self._stop_serving()

    def drop(self, params: Sequence[Tensor] | None = None) -> None:
        """zero_grad(), of all or of these."""
        with self._handle.lock:
            if not self._taken:  # A step that open_step() has opened keeps its weight.
                return
            if (fed := self.fed) == native.OPTIM_FED_AT_ONCE:
                raise RuntimeError(
                    "zero_grad() cannot take back this backward pass, since in_backward has "
                    'updated the weights: call step() first, or set in_backward="sum"'
                )
            if fed == native.OPTIM_FED_SUMMED:
                is_all = params is None or self.hooks.keys() <= {*params}
                if not is_all or native.optim_get_window(self._handle.c).count > 0:
                    raise RuntimeError(
                        "zero_grad() cannot take these gradients out of the sums that in_backward "
                        "has added them to: call step() first, or discard() the whole window"
                    )
                self._owner().discard()

    def take(self, param: Tensor) -> None:
        if (grad := param.grad) is None:
            return
        if _waits_for_ranks(param):
            self._say_once(
                "in_backward leaves plain tensors to step() while torch.distributed is in use, "
                "since DDP has yet to average their gradients. It saves no memory for them: use "
                "FSDP2, or DDP's gradient_as_bucket_view"
            )
            return
        _outsiders.check_unscaled()
        if grad.requires_grad:
            raise RuntimeError(
                "in_backward would drop the graph of create_graph: use autograd.grad"
            )
        with self._handle.lock:
            if self._has_ended and self.fed == native.OPTIM_FED_AT_ONCE:
                raise RuntimeError(
                    "a second backward pass has begun, but in_backward has updated the weights by "
                    'the first: call step() between them, or set in_backward="sum"'
                )
            self._has_ended = False
            self._expect_end()
            stream = torch.cuda.current_stream(param.device) if param.is_cuda else None
            self._waiting.setdefault(stream, {})[param] = None
            self._elements[stream] = self._elements.get(stream, 0) + param.numel()
            if self._elements[stream] >= self._enough:
                self._feed(stream)

    def _expect_end(self, *_: object) -> None:
        if (number := _private.backward_number()) not in self._passes:
            self._passes.add(number)
            _private.after_backward(self._end_pass)

    def _end_pass(self) -> None:
        """That of a reentrant checkpoint runs within a node of the outer pass."""
        with self._handle.lock:
            if (node := _private.running_node()) is not None:
                node.register_hook(self._expect_end)
                return
            for stream in [*self._waiting]:
                with nullcontext() if stream is None else torch.cuda.stream(stream):
                    self._feed(stream)
            self._has_ended = True
            self.leave()

    def _feed(self, stream: object) -> None:
        params = [param for param in self._waiting.pop(stream) if param.grad is not None]
        del self._elements[stream]
        try:
            call = self._serve()
            if self.fed == native.OPTIM_FED_NOT:
                self.open(call, 1)
            grads = [_stepping.as_rows(shard_for(param, param.grad)) for param in params]
            with self._sync.holding_signals():
                self._handle.feed(self._sync.numbers(params), [*map(local, params)], grads)
                self._taken.update(params)
                for param in params:
                    param.grad = None
            self._handle.wait()  # It bumps the weights' versions.
            del grads  # So that a trim finds them free.
            self._heap.note_taken(map(local, params))
        except BaseException:
            self.leave()
            raise

    def _serve(self) -> Call:
        if self._call is None or self._pass != _private.backward_number():
            self._stop_serving()
            owner = self._owner()
            bound = self._sync.bound(owner.param_groups, owner.state, stepping=True)
            self._call, self._pass = self._serving.enter_context(bound), _private.backward_number()
        return self._call

    def _stop_serving(self) -> None:
        self._call = None
        self._serving.close()

    def _owner(self) -> Any:
        return self._optimizer()

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warnings.warn(message, stacklevel=1)


def _waits_for_ranks(param: Tensor) -> bool:
    return dist.is_available() and dist.is_initialized() and not _private.is_dtensor(param)


@eager
def _on_gradient(feeder: weakref.ref[Feeder], param: Tensor) -> None:
    if (alive := feeder()) is not None:
        alive.take(param)
