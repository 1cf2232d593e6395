"""Scores of many cases, their means, and their export."""

import csv
import io
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from math import isnan, nan
from statistics import fmean

from finevox.metrics.overlap import Counts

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

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(row.target for row in self.rows))

    def mean(self, measure: str = "dice", target: str | None = None) -> float:
        """The mean over cases of one target or, by default, the mean of all targets' means."""
        if target is None:
            return _mean([self.mean(measure, each) for each in self.targets])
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


def csv_text(rows: Sequence[dict[str, object]]) -> str:
    """Rows as CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for cells in [list[object](row) for row in rows[:1]] + [list(row.values()) for row in rows]:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
            for cell in cells
        )
    return text.getvalue()


def _mean(values: Sequence[float]) -> float:
    return fmean([value for value in values if not isnan(value)] or [nan])


def _flat(row: Score) -> dict[str, object]:
    head = {"case": row.case, "target": row.target, "status": row.status}
    return head | row.measures | asdict(row.counts)


def _without_nan(row: dict[str, object] | dict[str, float]) -> dict[str, object]:
    return {key: None if value != value else value for key, value in row.items()}
