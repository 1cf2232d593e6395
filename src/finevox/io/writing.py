"""Choosing an output's format, and writing it atomically."""

from collections.abc import Iterable
from pathlib import Path

from finevox.errors import OutputError, unknown_name
from finevox.files import PathLike, as_path, atomic_path, refuse_overwriting
from finevox.geometry import Array
from finevox.io import names
from finevox.io.reading import as_volume
from finevox.volume import Volume

ENDING_OF_FORMAT = {
    "nifti": ".nii.gz",
    "nrrd": ".nrrd",
    "seg-nrrd": ".seg.nrrd",
    "metaimage": ".mha",
    "dicom-seg": ".seg.dcm",
    "rtstruct": ".rtstruct.dcm",
}
_DICOM = ("dicom-seg", "rtstruct")
_MASKS_ONLY = ("seg-nrrd", *_DICOM)


def write(
    volume: Volume,
    path: PathLike,
    *,
    format: str | None = None,
    reference: Volume | PathLike | None = None,
) -> None:
    """Write a scan or a mask atomically, and never over what it was read from.

    Args:
        format: One of `ENDING_OF_FORMAT`, where the name does not say.
        reference: The series that a DICOM output refers to, if the mask was not made from it.
    """
    path = as_path(path)
    format = output_format(path, format)
    reference = None if reference is None else as_volume(reference)
    check_writable(volume, path, format, reference)
    volume = volume.as_mask() if format in _MASKS_ONLY else volume
    with atomic_path(path) as partial:
        if format == "nifti":
            from finevox.io import nifti

            nifti.write(volume, partial)
        elif format == "metaimage":
            from finevox.io import metaimage

            metaimage.write(volume, partial)
        elif format in _DICOM:
            from finevox.io.dicom import rtstruct, seg

            (seg.write if format == "dicom-seg" else rtstruct.write)(
                volume, partial, reference or volume
            )
        else:
            from finevox.io import nrrd

            (nrrd.write_segmentation if format == "seg-nrrd" else nrrd.write)(volume, partial)


def write_channels(blank: Volume, channels: Iterable[Array], path: Path) -> None:
    """Write `blank` as NIfTI with these channels for its voxels, holding only one at a time."""
    from finevox.io import nifti

    with atomic_path(path) as partial:
        nifti.write(blank, partial, channels)


def known_format(format: str) -> str:
    if format.lower() not in ENDING_OF_FORMAT:
        raise unknown_name("format", format, ENDING_OF_FORMAT)
    return format.lower()


def output_format(path: Path, format: str | None) -> str:
    """The format that `path` will get. Raises where the name and `format` disagree."""
    ending = names.ending(path)
    named = None if ending in (".nhdr", ".mhd") else names.FORMAT_OF_ENDING.get(ending)
    if format is None and named:
        return named
    if format is None:
        raise OutputError(
            f"{path}: its name gives no format. End it in {', '.join(ENDING_OF_FORMAT.values())} "
            "or .nii, or use --format."
        )
    format = known_format(format)
    may_differ = (format in _DICOM and ending in ("", ".dcm")) or (format, named) == (
        "seg-nrrd",
        "nrrd",
    )
    if format != named and not may_differ:
        raise OutputError(f"{path}: a {format} file's name must end in {ENDING_OF_FORMAT[format]}.")
    return format


def check_writable(volume: Volume, path: Path, format: str, reference: Volume | None) -> None:
    """Raise now what writing `volume`, or a mask made from it, would raise later."""
    refuse_overwriting([path], (*volume.paths, *(reference.paths if reference else ())))
    if format in _DICOM:
        from finevox.io.dicom.derived import source_stack

        source_stack(reference or volume)
