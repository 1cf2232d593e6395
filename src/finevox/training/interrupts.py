"""Letting a step finish, and be saved, before Ctrl-C or SIGTERM stops the run."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Yield an event that the first signal sets. The same one again interrupts at once."""
    requested, seen = threading.Event(), set[int]()

    def note(number: int, frame: object) -> None:
        if number in seen:
            raise KeyboardInterrupt
        seen.add(number)
        requested.set()

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
