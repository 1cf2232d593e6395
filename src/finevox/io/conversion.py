"""`convert`: any readable scan or mask in any writable format."""

import logging
from collections.abc import Sequence

from finevox.files import PathLike, as_path
from finevox.io.reading import read
from finevox.io.writing import output_format, write
from finevox.volume import Volume

log = logging.getLogger(__name__)


def convert(
    source: PathLike,
    output: PathLike,
    *,
    format: str | None = None,
    reference: PathLike | None = None,
    series: str | None = None,
    orientation: str | None = None,
    structures: Sequence[str] = (),
) -> Volume:
    """Write any readable scan or mask in any writable format. Options as in `read` and `write`."""
    format = output_format(as_path(output), format)
    scan = None if reference is None else read(reference, series=series, orientation=orientation)
    volume = read(
        source, series=series, orientation=orientation, structures=structures, reference=scan
    )
    if scan and volume.looks_like_mask:
        volume = volume.padded_to(scan)
    elif volume.source and volume.source.format == "dicom-seg":
        log.info(
            "A DICOM-SEG spans only its labelled slices. --reference gives it its scan's grid."
        )
    write(volume, output, format=format, reference=scan)
    return volume
