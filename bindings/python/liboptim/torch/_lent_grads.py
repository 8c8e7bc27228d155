"""The gradients that a begun step, or `apply`, has yet to read, and that must stay as they are."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from liboptim.torch._private import version_of


class LentGrad(NamedTuple):
    group: int
    grad: object
    version: int | None
    owner: Tensor | None  # The parameter, if it was that one's `.grad`.

    def is_written(self) -> bool:
        return version_of(self.grad) != self.version

    def is_replaced(self) -> bool:
        now = None if self.owner is None else self.owner.grad
        return now is not None and now is not self.grad


def lend(groups: Sequence[Mapping[str, Any]], grads: Iterable[object]) -> list[LentGrad]:
    params = ((number, param) for number, group in enumerate(groups) for param in group["params"])
    return [
        LentGrad(number, grad, version_of(grad), param if grad is param.grad else None)
        for (number, param), grad in zip(params, grads, strict=False)
    ]


def check_since_measure(grads: Iterable[LentGrad]) -> None:
    """A gradient may have been dropped, but not replaced."""
    if any(each.is_written() or each.is_replaced() for each in grads):
        raise RuntimeError(
            "a gradient has changed since measure(): call discard(), and measure again"
        )


def check_since_begun(grads: Iterable[LentGrad]) -> None:
    if any(each.is_written() for each in grads):
        raise RuntimeError(
            "a gradient changed while a begun step was reading it, so the weights may be "
            "wrong: call zero_grad() or wait() before the next backward pass"
        )
