"""Whether labels outlast their way to coarser voxels and back."""

from collections.abc import Sequence
from functools import cache
from statistics import fmean

import numpy as np

from finevox.geometry import Array, bounding_box
from finevox.labels import holds
from finevox.preprocess.fingerprint import Fingerprint
from finevox.preprocess.resize import resize_classes
from finevox.targets import Target

MIN_DICE = 0.75
# Large structures vary little and cost most, so a target's cases end at this many voxels.
_ENOUGH_VOXELS = 1 << 24


class Survival:
    def __init__(self, cases: Sequence[Fingerprint], targets: Sequence[Target]) -> None:
        self.cases = cases
        # The smallest is the likeliest to fail, and the quickest to try.
        self.targets = sorted(
            targets, key=lambda t: sum(case.voxels.get(v, 0) for case in cases for v in t.values)
        )
        self.samples = cache(self._samples)

    def __call__(self, spacing_mm: Array) -> bool:
        """Whether each target keeps a mean Dice of `MIN_DICE` with voxels of this size."""
        return all(
            fmean([_round_trip(*sample, spacing_mm) for sample in self.samples(target)] or [1])
            >= MIN_DICE
            for target in self.targets
        )

    def _samples(self, target: Target) -> list[tuple[Array, tuple[float, ...]]]:
        samples: list[tuple[Array, tuple[float, ...]]] = []
        for case in self.cases:
            if case.labels is not None and case.voxels.keys() & set(target.values):
                inside = holds(case.labels, target.values)
                inside = np.pad(inside[bounding_box(inside) or ()], 4)
                samples.append((inside.view(np.uint8), case.spacing_mm))
                if sum(each.size for each, _ in samples) > _ENOUGH_VOXELS:
                    break
        return samples


def _round_trip(inside: Array, own_mm: Sequence[float], spacing_mm: Array) -> float:
    shape = np.round(np.multiply(inside.shape, own_mm) / spacing_mm)
    coarse = resize_classes(inside, np.maximum(shape, 1).astype(int).tolist())
    back = resize_classes(coarse, inside.shape)
    return 2 * np.count_nonzero(inside & back) / (np.count_nonzero(inside) + np.count_nonzero(back))
