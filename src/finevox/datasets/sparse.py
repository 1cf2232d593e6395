"""Label maps in which only a few slices were drawn."""

import numpy as np

from finevox.geometry import Array

UNLABELLED = -1


def mark_unlabelled_slices(labels: Array, ignore_label: int) -> Array:
    """Give `ignore_label` to empty slices, across the axis along which the labels have gaps."""
    drawn = [np.asarray(labels.any(axis=tuple({0, 1, 2} - {axis}))) for axis in range(3)]
    # Along the other two axes, nearly every slice with a label follows another.
    unbroken = [np.count_nonzero(each[1:] & each[:-1]) / max(each.sum(), 1) for each in drawn]
    axis = int(np.argmin(unbroken))
    marked = labels.astype(np.result_type(labels, np.min_scalar_type(ignore_label)))
    np.moveaxis(marked, axis, 0)[~drawn[axis]] = ignore_label
    return marked
