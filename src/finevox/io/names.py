"""What the name of a file says."""

import re
from pathlib import PurePath

# Longer endings come first, so the first match is the right one.
FORMAT_OF_ENDING = {
    ".nii.gz": "nifti",
    ".nii": "nifti",
    ".seg.nrrd": "seg-nrrd",
    ".nrrd": "nrrd",
    ".nhdr": "nrrd",
    ".mha": "metaimage",
    ".mhd": "metaimage",
    ".seg.dcm": "dicom-seg",
    ".rtstruct.dcm": "rtstruct",
    ".rt.dcm": "rtstruct",
}
LABEL_MODALITIES = ("SEG", "RTSTRUCT")
_OTHER_ENDINGS = (".dcm", ".zip", ".npz")


def ending(path: PurePath) -> str:
    """The known ending of a name, in lower case, or ""."""
    name = path.name.lower()
    return next((each for each in (*FORMAT_OF_ENDING, *_OTHER_ENDINGS) if name.endswith(each)), "")


def case_name(path: PurePath) -> str:
    """The name of a file or folder without its format's ending."""
    return path.name[: len(path.name) - len(ending(path))]


def is_volume_file(path: PurePath) -> bool:
    """Whether the name is that of a NIfTI, NRRD or MetaImage file, and not a hidden one."""
    known = ending(path) in FORMAT_OF_ENDING and not ending(path).endswith(".dcm")
    return known and not is_hidden(path.name)


def is_hidden(name: str) -> bool:
    """Such as the `._` twins that macOS adds, and our own half-written files."""
    return name.startswith(".") or name == "__MACOSX"


def natural_key(name: str) -> list[tuple[int, str]]:
    """Sorts `2` before `10`."""
    return [(int(p), "") if p.isdecimal() else (-1, p) for p in re.split(r"(\d+)", name.lower())]


IRCAD_SCAN, IRCAD_MASKS = ("PATIENT_DICOM", "PATIENT_DICOM.zip"), ("MASKS_DICOM", "MASKS_DICOM.zip")
