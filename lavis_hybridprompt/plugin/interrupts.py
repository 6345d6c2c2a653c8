"""Letting a training step finish, and be saved, before Ctrl-C or SIGTERM takes effect."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """The event is set in place of the signal's usual effect."""
    asked = threading.Event()
    signals = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: asked.set()) for number in signals}
    try:
        yield asked
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def ignore_interrupts(_worker: int) -> None:
    """For loader workers. Signals reach the whole process group, and the last step still needs them."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
