"""Which calls of another library an optimizer is running inside.

Optax's wrappers and PyTorch's ZeRO leave no mark on what they wrap, and some need other results
than the rest, or would spoil training with no error. The stack shows them while JAX traces, or
while an optimizer is built, so looking costs a step nothing.
"""

import inspect
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any


def calls_of(*functions: Callable[..., Any]) -> list[dict[str, Any]]:
    """The arguments of each call that is under way, innermost first. Closures count as one."""
    codes = [inspect.unwrap(function).__code__ for function in functions]
    return [frame.f_locals for frame in _frames() if frame.f_code in codes]


def called_from(function: Callable[..., Any]) -> bool:
    """Whether anything in the module that defines it is under way."""
    module = inspect.unwrap(function).__globals__
    return any(frame.f_globals is module for frame in _frames())


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back
