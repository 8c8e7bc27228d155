"""Holds back signals' handlers, and so Ctrl-C, from work that must not be seen half done."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def deferred() -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    numbers = map(int, signal.valid_signals() if is_main else ())
    handlers = {n: handler for n in numbers if callable(handler := signal.getsignal(n))}
    with ExitStack() as caught, ExitStack() as restoring:
        for number, handler in handlers.items():
            restoring.callback(signal.signal, number, handler)
            signal.signal(number, lambda n, frame: caught.callback(handlers[n], n, frame))
        yield
