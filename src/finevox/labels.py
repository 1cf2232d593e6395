"""Label maps as plain arrays."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from finevox.geometry import Array


def label_dtype(lowest: int, highest: int) -> np.dtype[np.integer]:
    """The smallest integer type that viewers read and that holds both values."""
    for dtype in (np.uint8, np.int16, np.int32):
        if np.iinfo(dtype).min <= lowest and highest <= np.iinfo(dtype).max:
            return np.dtype(dtype)
    return np.dtype(np.int64)


def label_counts(array: Array) -> Counter[int]:
    """The voxels of each value of a label map."""
    flat, counts = array.ravel(order="K"), Counter[int]()
    for part in np.array_split(flat, len(flat) // (1 << 22) + 1):
        # Labels come in long runs, which are far fewer to count than voxels.
        starts = np.append(0, np.flatnonzero(part[1:] != part[:-1]) + 1)
        values, which = np.unique(part[starts], return_inverse=True)
        totals = np.bincount(which, np.diff(starts, append=len(part)))
        counts.update(dict(zip(map(int, values), map(int, totals), strict=True)))
    return counts


def label_values(array: Array) -> list[int]:
    """The non-zero values of a label map, in ascending order."""
    return sorted(label_counts(array).keys() - {0})


def holds(labels: Array, values: Iterable[int]) -> Array:
    """`np.isin` for a few values: faster, and it keeps the memory order."""
    first, *others = values
    inside = labels == first
    for value in others:
        inside |= labels == value
    return inside
