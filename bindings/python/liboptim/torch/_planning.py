"""Memory plans that know of frozen parameters, which the C API does not."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.parameter import is_lazy

from liboptim._handle import Handle
from liboptim._types import MemoryPlan
from liboptim.torch._custody import State


def plan(handle: Handle, state: State, params: Sequence[Tensor]) -> MemoryPlan:
    """A frozen parameter costs its weights, and any state left from before it was frozen."""
    weights = grads = slots = 0
    for number, param in enumerate(params):
        if is_lazy(param):
            continue
        size = param.numel() * param.element_size()
        weights += size
        if param.requires_grad or param.grad is not None:
            grads += size
            slots += sum(slot.bytes for slot in handle.slots(number) if slot.needed)
        elif entry := state.get(param):
            slots += sum(entry[s.name].nbytes for s in handle.slots(number) if s.name in entry)
    return MemoryPlan(
        weight_bytes=weights,
        grad_bytes=grads,
        state_bytes=slots,
        total_bytes=weights + grads + slots,
    )


def headroom(needed: int, budget: int, item_bytes: int) -> int:
    if item_bytes < 1:
        raise ValueError(f"item_bytes must be positive, not {item_bytes}")
    if budget < needed:
        raise ValueError(
            f"a budget of {budget} bytes is too small: weights, gradients and state need {needed}"
        )
    return (budget - needed) // item_bytes
