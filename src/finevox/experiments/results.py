"""What a comparison found."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

MEASURES = (
    "dice",
    "iou",
    "ppv",
    "sensitivity",
    "pixel_accuracy",
    "class_pixel_accuracy",
    "hausdorff_mm",
    "hd95_mm",
)


@dataclass(frozen=True)
class Estimate:
    """A mean over cases, and half the width of its 95% confidence interval (Student's t)."""

    mean: float | None
    margin: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        if len(values) < 2:
            return cls(values[0] if values else None, None)
        margin = stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / len(values) ** 0.5
        return cls(float(np.mean(values)), float(margin))


@dataclass(frozen=True)
class Entry:
    """One architecture's results.

    Attributes:
        multiply_adds: Of its convolutions, for each voxel of a patch. The CRF is not counted.
        scores: By target, then by measure.
        dice_change: By target, its Dice less that of the first architecture, case by case.
    """

    arch: str
    plan: str
    parameters: int
    multiply_adds: float
    steps: int
    voxels_per_second: float
    steps_per_second: float
    scores: dict[str, dict[str, Estimate]]
    dice_change: dict[str, Estimate]
    confusion: dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    """`scored_on` is "test" where cases were kept back, and else "validation"."""

    scored_on: str
    cases: int
    entries: list[Entry]

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2)
