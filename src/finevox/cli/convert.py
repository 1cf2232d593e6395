from pathlib import Path

import finevox
from finevox.cli import options
from finevox.cli.console import results
from finevox.progress import shown


def convert(
    source: Path,
    /,
    output: options.Output,
    *,
    format: options.Format = None,
    reference: options.Reference = None,
    structures: options.Structures = (),
    series: options.Series = None,
    orientation: options.Orientation = None,
) -> None:
    """Write a scan or a mask in another format.

    Args:
        source: Any readable scan or mask.
        output: Ending in .nii.gz, .nrrd, .seg.nrrd, .mha, .seg.dcm or .rtstruct.dcm.
    """
    with shown("Converting"):
        finevox.convert(
            source,
            output,
            format=format,
            reference=reference,
            series=series,
            orientation=orientation,
            structures=structures,
        )
    results.print(output)
