"""Overlapping one case's work with the next one's, on threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def cores() -> int:
    """How many threads to give work that releases the interpreter."""
    return min(os.cpu_count() or 1, 8)


def map_ahead(function: Callable[[A], B], items: Iterable[A], ahead: int = 2) -> Iterator[B]:
    """`map` on `ahead` threads. Unlike an executor's, it holds only that many results at once."""
    with ThreadPoolExecutor(ahead) as pool:
        pending: deque[Future[B]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
