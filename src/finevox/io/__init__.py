"""Reading and writing scans and masks, one module for each format."""

from pathlib import Path

from finevox.errors import InputError, OutputError
from finevox.files import PathLike, atomic_path, refuse_overwriting
from finevox.io import nifti
from finevox.volume import Volume

__all__ = ["case_name", "is_volume_file", "read", "write"]


def is_volume_file(path: Path) -> bool:
    """Whether the name says that this is a volume. Hidden files, such as macOS's `._*`, are not."""
    return path.name.lower().endswith(nifti.ENDINGS) and not path.name.startswith(".")


def case_name(path: Path) -> str:
    """The name of a file or folder without its format's ending."""
    for ending in nifti.ENDINGS:
        if path.name.lower().endswith(ending):
            return path.name[: -len(ending)]
    return path.name


def read(path: PathLike) -> Volume:
    """Read a scan or a mask."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if not path.name.lower().endswith(nifti.ENDINGS):
        raise InputError(f"{path}: expected a NIfTI file (.nii or .nii.gz).")
    return nifti.read(path)


def write(volume: Volume, path: PathLike) -> None:
    """Write a scan or a mask atomically, in the format that the ending names."""
    path = Path(path)
    if not path.name.lower().endswith(nifti.ENDINGS):
        raise OutputError(f"{path}: expected a name that ends in .nii or .nii.gz.")
    if volume.source:
        refuse_overwriting([path], [volume.source.path])
    with atomic_path(path) as partial:
        nifti.write(volume, partial)
