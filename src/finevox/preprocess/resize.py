"""Resizing along a volume's own axes, as one matrix product for each axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from finevox.geometry import Array, Box
from finevox.preprocess.coding import IGNORED


def axis_weights(old_length: int, new_length: int) -> Tensor:
    """The (new, old) matrix that resizes one axis and keeps its outer edges in place.

    Finer voxels are interpolated linearly. Coarser ones average what they cover, as a
    scanner's would, so that noise does not alias. Both are the overlap of two boxes.
    """
    step = old_length / new_length
    reach = max(step, 1) / 2
    centres = (np.arange(new_length)[:, None] + 0.5) * step
    edges = np.arange(old_length)
    overlap = np.minimum(centres + reach, edges + 1) - np.maximum(centres - reach, edges)
    weights = np.where(overlap > 1e-9, overlap, 0)
    return torch.from_numpy(weights / weights.sum(axis=1, keepdims=True)).float()


@dataclass(frozen=True)
class Resizer:
    """Applies a (new, old) matrix along each axis to boxes of (..., X, Y, Z) tensors."""

    weights: list[Tensor]

    @classmethod
    def of(cls, old_shape: Sequence[int], new_shape: Sequence[int]) -> "Resizer":
        return cls([axis_weights(*pair) for pair in zip(old_shape, new_shape, strict=True)])

    def reach(self, old_box: Box) -> Box:
        """The new voxels that draw on an old box."""
        return tuple(_span(w[:, part]) for w, part in zip(self.weights, old_box, strict=True))

    def support(self, new_box: Box) -> Box:
        """The old voxels on which a new box draws."""
        return tuple(_span(w[part].T) for w, part in zip(self.weights, new_box, strict=True))

    def between(self, values: Tensor, old_box: Box, new_box: Box) -> Tensor:
        """The new box, from `values` that fill the old box and are 0 outside it."""
        parts = zip(self.weights, new_box, old_box, strict=True)
        return transform_axes([weights[new, old] for weights, new, old in parts], values)


def resize_classes(classes: Array, shape: Sequence[int]) -> Array:
    """Give each new voxel the class that fills most of its labelled part.

    Each class is resized in its own box.
    """
    if classes.shape == tuple(shape):
        return classes
    resizer = Resizer.of(classes.shape, shape)
    # A lone labelled slice fills only this share of a thicker voxel, and must still label it.
    thinnest = min(1, *(new / old for new, old in zip(shape, classes.shape, strict=True))) - 1e-3
    result = torch.zeros(tuple(shape), dtype=torch.uint8)
    best, background = torch.zeros(tuple(shape)), torch.ones(tuple(shape))
    ignored = torch.zeros(tuple(shape), dtype=torch.bool)
    for own, old_box in enumerate(ndimage.find_objects(classes), start=1):
        if old_box is not None:
            box = resizer.reach(old_box)
            share = resizer.between(torch.from_numpy(classes[old_box] == own).float(), old_box, box)
            background[box] -= share
            if own == IGNORED:
                ignored[box] = share > min(1 - thinnest / 2, 0.999)
            else:
                result[box].masked_fill_(share > best[box], own)
                best[box] = torch.maximum(best[box], share)
    return result.masked_fill_(background > best + 1e-4, 0).masked_fill_(ignored, IGNORED).numpy()


def _span(weights: Tensor) -> slice:
    rows = np.flatnonzero(weights.numpy().any(axis=1))
    return slice(int(rows[0]), int(rows[-1]) + 1)


def transform_axes(weights: Sequence[Tensor | None], values: Tensor) -> Tensor:
    """Apply one (new, old) matrix, or none, along each of the last three axes."""
    # Working in memory order spares a transposing copy of the largest array.
    order = sorted((-3, -2, -1), key=lambda axis: -values.stride()[axis])
    outer, middle, inner = (weights[axis] for axis in order)
    result = values.movedim(order, (-3, -2, -1))
    if outer is not None:
        result = (outer.to(values) @ result.flatten(-2)).unflatten(-1, result.shape[-2:])
    if inner is not None:
        result = result @ inner.to(values).T
    if middle is not None:
        result = middle.to(values) @ result
    return result.movedim((-3, -2, -1), order)
