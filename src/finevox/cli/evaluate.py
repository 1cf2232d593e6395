import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import finevox
from finevox.cli import options
from finevox.cli.tables import measure_cells, print_summary, print_table
from finevox.errors import InputError
from finevox.metrics.scores import TITLES


def evaluate(
    predicted: Path,
    truth: Path,
    /,
    *,
    targets: Annotated[tuple[str, ...], Parameter(name="--target", show_default=False)] = (),
    tolerance_mm: float = 2.0,
    json: options.Json = False,
    csv: bool = False,
    report: Path | None = None,
    images: Path | None = None,
    ignore_label: options.IgnoreLabel = None,
    structures: options.Structures = (),
    reference: options.Reference = None,
    series: options.Series = None,
    orientation: options.Orientation = None,
) -> None:
    """Score masks against the truth, by overlap and by surface distance.

    Args:
        predicted: A mask, or a folder of masks.
        truth: A mask, a folder matched by case name, or a dataset.
        targets: What to compare: liver, liver=1,2, or liver=1:6 where the sides' values differ.
        tolerance_mm: How far apart surfaces may be and still agree, for the surface Dice.
        csv: Print a CSV row for each case and target.
        report: Also write this .html page, with the worst cases first.
        images: The scans for its pictures, if the truth is no dataset.
    """
    if json and csv:
        raise InputError("Give either --json or --csv, not both.")
    scores = finevox.evaluate(
        predicted,
        truth,
        targets=targets,
        tolerance_mm=tolerance_mm,
        report=report,
        images=images,
        ignore_label=ignore_label,
        structures=structures,
        reference=reference,
        series=series,
        orientation=orientation,
    )
    if json or csv:
        sys.stdout.write(scores.to_json() + "\n" if json else scores.to_csv())
        return
    if len(scores.rows) > len(scores.targets):
        rows = ([row.case, row.target, *measure_cells(row.measures)] for row in scores.rows)
        print_table("Cases", ["Case", "Target", *TITLES.values()], rows, names=2)
    names = ["background", *scores.targets]
    counts = (
        [name, *(f"{n:,}" for n in row)]
        for name, row in zip(names, scores.confusion_matrix(), strict=True)
    )
    print_table("Confusion matrix, in voxels", ["True / predicted", *names], counts)
    print_summary("Means", scores.summary())
