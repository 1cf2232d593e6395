from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import finevox
from finevox.cli import options
from finevox.cli.console import results
from finevox.cli.progress import Display


def predict(
    inputs: list[Path],
    /,
    *,
    model: Annotated[Path, Parameter(name=("--model", "-m"))],
    output: options.Output,
    probabilities: bool = False,
    tta: bool = False,
    keep: Path | None = None,
    ignore_label: options.IgnoreLabel = None,
    format: options.Format = None,
    reference: options.Reference = None,
    series: options.Series = None,
    orientation: options.Orientation = None,
    device: options.Device = "auto",
) -> None:
    """Segment scans. Each mask lies on its scan's own grid.

    Args:
        inputs: Files, DICOM folders or zips, case folders, or folders of any of those.
        model: A model file or a run's folder.
        output: A file for one case, or a folder that gets CASE.nii.gz.
        probabilities: Also write NAME_probabilities.nii.gz.
        tta: Average over flipped, rotated, cropped, scaled and noisy views.
        keep: Sparse labels to complete: the slices that are drawn stay as they are.
    """
    with Display("Segmenting") as display:
        written = finevox.predict(
            inputs,
            model,
            output,
            probabilities=probabilities,
            tta=tta,
            keep=keep,
            ignore_label=ignore_label,
            format=format,
            reference=reference,
            series=series,
            orientation=orientation,
            device=device,
            on_progress=display.count,
        )
    results.print(*written, sep="\n")
