"""Label maps in which only a few slices were drawn."""

import numpy as np

from finevox.geometry import Array, bounding_box

UNLABELLED = -1


def mark_unlabelled_slices(labels: Array, ignore_label: int) -> Array:
    """Give `ignore_label` to empty slices, across the axis along which the labels have gaps."""
    drawn = _drawn_slices(labels)
    axis = int(np.argmin([_unbroken(each) for each in drawn]))
    marked = labels.astype(np.result_type(labels, np.min_scalar_type(ignore_label)))
    np.moveaxis(marked, axis, 0)[~drawn[axis]] = ignore_label
    return marked


def looks_sparse(labels: Array) -> bool:
    """Whether lone slices have labels, which mostly lie where those of the one before do."""
    labels = labels[bounding_box(labels) or (slice(0, 1),) * 3]
    for axis, drawn in enumerate(_drawn_slices(labels)):
        if drawn.sum() >= 3 and not _unbroken(drawn):
            planes = np.moveaxis(labels, axis, 0)[drawn] != 0
            return bool(np.mean((planes[1:] & planes[:-1]).any(axis=(1, 2))) > 0.5)
    return False


def _drawn_slices(labels: Array) -> list[Array]:
    return [np.asarray(labels.any(axis=tuple({0, 1, 2} - {axis}))) for axis in range(3)]


def _unbroken(drawn: Array) -> float:
    """The share of slices with a label that follow another."""
    return np.count_nonzero(drawn[1:] & drawn[:-1]) / max(drawn.sum(), 1)
