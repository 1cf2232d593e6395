from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

import finevox
from finevox.cli import options
from finevox.cli.console import messages
from finevox.cli.tables import print_table

if TYPE_CHECKING:
    from finevox import Segmented


def predict(
    inputs: list[Path],
    /,
    *,
    model: Annotated[options.Model, Parameter(name=("--model", "-m"))],
    output: options.Output,
    probabilities: bool = False,
    report: Path | None = None,
    tta: bool = False,
    keep: Path | None = None,
    ignore_label: options.IgnoreLabel = None,
    format: options.Format = None,
    reference: options.Reference = None,
    series: options.Series = None,
    orientation: options.Orientation = None,
    device: options.Device = "auto",
    backend: Literal["auto", "torch"] = "auto",
    scheduler: str | None = None,
    workers: int | None = None,
) -> None:
    """Segment scans. Each mask lies on its scan's own grid.

    Args:
        inputs: Files, DICOM folders or zips, case folders, or folders of any of those.
        output: A file for one case, or a folder that gets CASE.nii.gz and volumes.csv.
        probabilities: Also write NAME_probabilities.nii.gz.
        report: Also write this page: a viewer for one case, and an overview for several.
        tta: Average over flipped, rotated, cropped, scaled and noisy views.
        keep: Sparse labels to complete: the slices that are drawn stay as they are.
        backend: auto runs the network in OpenVINO on a CPU.
        scheduler: The address of a Dask cluster to do the work.
        workers: Instead, start a cluster of this many processes on this machine.
    """
    try:
        results = finevox.predict(
            inputs,
            model,
            output,
            probabilities=probabilities,
            report=report,
            tta=tta,
            keep=keep,
            ignore_label=ignore_label,
            format=format,
            reference=reference,
            series=series,
            orientation=orientation,
            device=device,
            backend=backend,
            scheduler=scheduler,
            workers=workers,
        )
    except finevox.CohortError as error:
        _print_volumes([each for each in error.results if not each.error])
        raise
    _print_volumes(results)


def _print_volumes(results: list["Segmented"]) -> None:
    """Every mask's and, for a cohort, a summary that stays in sight."""
    rows, by_name = [], defaultdict(list)
    for each in results:
        for name, ml in each.volumes_ml.items():
            rows.append([str(each.path), name, f"{ml:,.1f}"])
            by_name[name].append(ml)
    if rows:
        print_table("Volumes", ["Mask", "Structure", "ml"], rows, names=2)
    if len(results) > 1:
        summary = (
            [name, *(f"{of(ml):,.1f}" for of in (median, min, max)), str(ml.count(0))]
            for name, ml in by_name.items()
        )
        header = ["Structure", "Median ml", "Least", "Most", "Empty"]
        print_table(
            f"{len(results)} masks, listed in volumes.csv", header, summary, console=messages
        )
