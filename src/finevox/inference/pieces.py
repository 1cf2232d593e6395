"""The connected pieces of a structure, and removing stray ones."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from finevox.geometry import Array, Box, bounding_box
from finevox.inference.info import CleanUp
from finevox.preprocess.coding import Coding


@dataclass(frozen=True)
class Pieces:
    """
    Attributes:
        numbers: Within `box`, each voxel's piece from 1, or 0. Voxels that touch at all connect.
        voxels: The size of each piece.
    """

    box: Box
    numbers: Array
    voxels: Array

    @classmethod
    def of(cls, inside: Array) -> "Pieces":
        box = bounding_box(inside) or (slice(0, 1),) * 3
        numbers, _ = ndimage.label(inside[box], np.ones((3, 3, 3)))
        return cls(box, numbers, np.bincount(numbers[inside[box]], minlength=1)[1:])

    def stray(self, rule: CleanUp, voxel_mm3: float) -> Array:
        """Whether `rule` removes each piece."""
        largest = self.voxels.max(initial=0) if rule.keep_largest else 0
        return self.voxels < max(largest, 1000 * rule.min_ml / voxel_mm3)


def piece_sizes(classes: Array, coding: Coding) -> list[Array]:
    """For each target, the voxels of each of its pieces."""
    classes = np.array(classes[bounding_box(classes) or ()], order="C")
    return [Pieces.of(coding.inside(classes, index)).voxels for index in range(len(coding.targets))]


def spread_to(classes: Array, voxels: Array, new: Array) -> None:
    """Give `voxels` (3, N) their `new` classes in place, as far as each class can grow to them.

    A change that no chain of faces joins to its class would be a speck, and is left out.
    """
    last, waiting = np.array(classes.shape)[:, None] - 1, classes[*voxels] != new
    steps = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])[..., None]
    while waiting.any():
        voxels, new = voxels[:, waiting], new[waiting]
        touches = np.any([classes[*(voxels + step).clip(0, last)] == new for step in steps], axis=0)
        classes[*voxels[:, touches]] = new[touches]
        waiting = ~touches & touches.any()


def clean_up(
    classes: Array, rules: Mapping[str, CleanUp], coding: Coding, voxel_mm3: float
) -> None:
    """Hand stray pieces, in place, to whatever lies around their target."""
    for index in coding.outermost_first:
        if rule := rules.get(coding.targets[index].name):
            pieces = Pieces.of(coding.inside(classes, index))
            if (stray := pieces.stray(rule, voxel_mm3)).any():
                removed = np.append(False, stray)[pieces.numbers]
                classes[pieces.box][removed] = coding.class_around(index)
