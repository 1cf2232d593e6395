"""Scores of many cases, their means, and their export."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from math import isnan, nan
from statistics import fmean

from finevox.errors import listed, unknown_name
from finevox.metrics.overlap import Counts
from finevox.spreadsheets import csv_text

BACKGROUND = "background"
TITLES = {
    "dice": "Dice",
    "iou": "IoU",
    "ppv": "PPV",
    "sensitivity": "Sens.",
    "pixel_accuracy": "PA",
    "class_pixel_accuracy": "CPA",
    "hausdorff_mm": "HD mm",
    "hd95_mm": "HD95 mm",
    "mean_surface_distance_mm": "MSD mm",
    "surface_dice": "Surf. Dice",
}


@dataclass(frozen=True)
class Score:
    """One target in one case. Its measures are NaN if the target is in neither mask."""

    case: str
    target: str
    counts: Counts
    measures: dict[str, float]

    @property
    def status(self) -> str:
        predicted = self.counts.true_positives + self.counts.false_positives > 0
        true = self.counts.true_positives + self.counts.false_negatives > 0
        return (("absent", "missed"), ("invented", "found"))[predicted][true]


@dataclass(frozen=True)
class Scores:
    """
    Attributes:
        confusion: Voxels by (true, predicted) name, each voxel under its innermost target.
    """

    rows: tuple[Score, ...]
    confusion: Counter[tuple[str, str]]

    @classmethod
    def joined(cls, parts: Iterable["Scores"]) -> "Scores":
        parts = list(parts)
        rows = tuple(row for part in parts for row in part.rows)
        return cls(rows, sum((part.confusion for part in parts), Counter()))

    def __repr__(self) -> str:
        dice = listed(f"{target} {self.mean('dice', target):.3f}" for target in self.targets)
        return f"Scores({len({row.case for row in self.rows})} case(s); mean Dice: {dice})"

    @cached_property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(row.target for row in self.rows))

    def mean(self, measure: str = "dice", target: str | None = None) -> float:
        """The mean over cases of one target or, by default, the mean of all targets' means."""
        if measure not in TITLES:
            raise unknown_name("measure", measure, TITLES)
        if target is None:
            return _mean([self.mean(measure, each) for each in self.targets])
        if target not in self.targets:
            raise unknown_name("target", target, self.targets)
        return _mean([row.measures[measure] for row in self.rows if row.target == target])

    def summary(self) -> dict[str, dict[str, float]]:
        """For each target, the mean of each measure and the number of cases with each status."""
        result = {}
        for target in self.targets:
            statuses = Counter(row.status for row in self.rows if row.target == target)
            means = {name: self.mean(name, target) for name in self.rows[0].measures}
            result[target] = means | {
                status: statuses[status] for status in ("found", "missed", "invented", "absent")
            }
        return result

    def confusion_matrix(self) -> list[list[int]]:
        """Rows are the truth and columns the prediction: the background, then `targets`."""
        names = [BACKGROUND, *self.targets]
        return [[self.confusion[true, predicted] for predicted in names] for true in names]

    def to_json(self) -> str:
        """NaN becomes null."""
        content = {
            "summary": {target: _without_nan(each) for target, each in self.summary().items()},
            "cases": [_without_nan(_flat(row)) for row in self.rows],
            "confusion": {"names": [BACKGROUND, *self.targets], "voxels": self.confusion_matrix()},
        }
        return json.dumps(content, indent=2, allow_nan=False)

    def to_csv(self) -> str:
        """One row for each case and target. NaN becomes an empty cell."""
        return csv_text([_without_nan(_flat(row)) for row in self.rows])


def _mean(values: Sequence[float]) -> float:
    return fmean([value for value in values if not isnan(value)] or [nan])


def _flat(row: Score) -> dict[str, object]:
    head = {"case": row.case, "target": row.target, "status": row.status}
    return head | row.measures | asdict(row.counts)


def _without_nan(row: dict[str, object] | dict[str, float]) -> dict[str, object]:
    return {key: None if value != value else value for key, value in row.items()}


def figure_text(value: float | None, key: str, blank: str = "\N{EN DASH}") -> str:
    """A measure with as many digits as mean something."""
    if value is None or value != value:
        return blank
    if key == "ml":
        return f"{value:,.{2 if value < 10 else 1}f}"
    return f"{value:.{1 if key.endswith('_mm') else 3}f}"
