"""Overlapping one case's work with the next one's, on threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def cores() -> int:
    """How many threads to give work that releases the interpreter."""
    return min(os.cpu_count() or 1, 8)


def map_ahead(function: Callable[[A], B], items: Iterable[A], ahead: int = 2) -> Iterator[B]:
    """`map` on `ahead` threads, which start at once.

    Unlike an executor's, it holds only that many results at a time.
    """
    pool, items = ThreadPoolExecutor(ahead), iter(items)
    pending = deque(pool.submit(function, item) for item in islice(items, ahead))

    def results() -> Iterator[B]:
        with pool:
            while pending:
                pending.extend(pool.submit(function, item) for item in islice(items, 1))
                yield pending.popleft().result()

    return results()
