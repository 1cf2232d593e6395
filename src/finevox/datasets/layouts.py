"""Recognising a dataset's layout."""

from pathlib import Path

from finevox.datasets.brats import open_brats
from finevox.datasets.case import Dataset
from finevox.datasets.description import open_described
from finevox.errors import InputError
from finevox.files import PathLike

_LAYOUTS = (open_described, open_brats)


def find_dataset(path: Path) -> Dataset | None:
    """The dataset at `path`, or None if it has no known layout."""
    return next(filter(None, (open_layout(path) for open_layout in _LAYOUTS)), None)


def open_dataset(path: PathLike) -> Dataset:
    """List the labelled cases at `path`, without reading their voxels."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if dataset := find_dataset(path):
        return dataset
    raise InputError(
        f"{path}: is no dataset. Expected a folder with a dataset.json (Decathlon or nnU-Net) "
        "or with BraTS case folders."
    )
