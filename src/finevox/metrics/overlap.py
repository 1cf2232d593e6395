"""Measures that count voxels."""

from dataclasses import dataclass
from math import nan


@dataclass(frozen=True)
class Counts:
    """One structure's 2 x 2 confusion matrix."""

    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int


def overlap_measures(counts: Counts) -> dict[str, float]:
    """A missed or invented structure scores 0. One that is absent from both masks scores NaN."""
    hits, invented, missed = counts.true_positives, counts.false_positives, counts.false_negatives
    rejections = counts.true_negatives

    def share(part: int, whole: int) -> float:
        return nan if hits + invented + missed == 0 else part / max(whole, 1)

    sensitivity = share(hits, hits + missed)
    specificity = rejections / (rejections + invented) if rejections + invented else 1.0
    return {
        "dice": share(2 * hits, 2 * hits + invented + missed),
        "iou": share(hits, hits + invented + missed),
        "ppv": share(hits, hits + invented),
        "sensitivity": sensitivity,
        "pixel_accuracy": share(hits + rejections, hits + invented + missed + rejections),
        "class_pixel_accuracy": (sensitivity + specificity) / 2,
    }
