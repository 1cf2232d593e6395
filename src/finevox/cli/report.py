from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import finevox
from finevox.cli import options
from finevox.cli.console import results
from finevox.progress import shown


def report(
    image: Path,
    mask: Path,
    /,
    *,
    output: options.Output,
    truth: Path | None = None,
    targets: Annotated[tuple[str, ...], Parameter(name="--target", show_default=False)] = (),
    ignore_label: options.IgnoreLabel = None,
    title: str | None = None,
    structures: options.Structures = (),
    series: options.Series = None,
    orientation: options.Orientation = None,
) -> None:
    """Show a mask on its scan: a page with a viewer and volumes, or a picture.

    Args:
        image: The scan, or a case folder with one file for each channel.
        mask: Its mask.
        output: An .html page that works offline, or a .png of key slices.
        truth: Also show the errors against these labels, and the measures.
        targets: What to compare, as for evaluate.
        title: By default, the name of the mask's file.
    """
    with shown("Drawing"):
        finevox.report(
            image,
            mask,
            output,
            truth=truth,
            targets=targets,
            ignore_label=ignore_label,
            title=title,
            structures=structures,
            series=series,
            orientation=orientation,
        )
    results.print(output)
