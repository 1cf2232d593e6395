"""What the planner needs to know of a dataset, from one pass over its cases."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import ceil
from typing import Literal

import numpy as np

from finevox.geometry import Array, Reorientation, bounding_box
from finevox.labels import label_counts
from finevox.modality import content_box, is_ct, why_not_hu
from finevox.targets import Target
from finevox.volume import Volume

_INTENSITY_SAMPLES = 2000
_ENOUGH_VOXELS = 1 << 22
_SIDE_NAME = re.compile(r"left|right|^(l|r|lt|rt)[\W_]|[\W_](l|r|lt|rt)$", re.IGNORECASE)


@dataclass(frozen=True)
class Fingerprint:
    """One case, along RAS axes.

    Attributes:
        shape: That of the content, without its empty border.
        centres_mm: Each label's centre, from the centre of the content.
        intensities: (channels, samples) from inside the labels.
        labels: The labels in their bounding box, kept for a few cases only.
    """

    spacing_mm: tuple[float, ...]
    shape: tuple[int, ...]
    full_shape: tuple[int, ...]
    is_ct: bool
    is_in_hu: bool
    labels_in_content: bool
    voxels: dict[int, int]
    centres_mm: dict[int, Array]
    intensities: Array
    labels: Array | None


def fingerprint(
    scan: Volume, mask: Volume, *, ignore_label: int | None = None, keep_labels: bool = False
) -> Fingerprint:
    turn = Reorientation.to_ras(scan.affine)
    scan, labels = scan.reoriented(turn), turn.apply(mask.array)
    if ignore_label is not None:
        labels = np.where(labels == ignore_label, 0, labels)
    in_hu = is_ct(scan)
    content = content_box(scan, in_hu)
    box = bounding_box(labels, margin=2) or tuple(slice(0, 1) for _ in range(3))
    cropped = np.array(labels[box])
    voxels = {value: count for value, count in label_counts(cropped).items() if value}
    # Centres and intensities need only a sample of a large scan.
    step = ceil((cropped.size / _ENOUGH_VOXELS) ** (1 / 3))
    step = step if cropped[::step, ::step, ::step].any() else 1
    positions = step * np.array(cropped[::step, ::step, ::step].nonzero()) + [
        [part.start] for part in box
    ]
    values = labels[tuple(positions)]
    middle = np.array([(part.start + part.stop - 1) / 2 for part in content])
    sample = positions[:, :: max(len(values) // _INTENSITY_SAMPLES, 1)]
    return Fingerprint(
        spacing_mm=scan.spacing_mm,
        shape=tuple(part.stop - part.start for part in content),
        full_shape=scan.grid.shape,
        is_ct=in_hu,
        is_in_hu=in_hu and not why_not_hu(scan),
        labels_in_content=int(np.count_nonzero(labels[content])) >= 0.999 * sum(voxels.values()),
        voxels=voxels,
        centres_mm={
            value: (positions[:, values == value].mean(axis=1) - middle) * scan.spacing_mm
            for value in np.unique(values).tolist()
        },
        intensities=np.array([channel[tuple(sample)] for channel in scan.channel_arrays], float),
        labels=cropped if keep_labels else None,
    )


def sided_axes(
    cases: Sequence[Fingerprint], targets: Sequence[Target]
) -> tuple[Literal[0, 1, 2], ...]:
    """Axes along which a label keeps to one side of another label, or of the body."""
    sided = np.array([any(_SIDE_NAME.search(target.name) for target in targets), False, False])
    values = sorted({value for target in targets for value in target.values})
    centres = [case.centres_mm | {0: np.zeros(3)} for case in cases]
    for first, second in combinations([0, *values], 2):
        offsets = np.array([c[first] - c[second] for c in centres if first in c and second in c])
        if len(offsets):
            sided |= np.abs(np.sign(offsets).mean(axis=0)) >= 0.8
    axes: tuple[Literal[0, 1, 2], ...] = (0, 1, 2)
    return tuple(axis for axis in axes if sided[axis])
