"""Recognising a dataset's layout."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from finevox.datasets.brats import open_brats
from finevox.datasets.case import Dataset
from finevox.datasets.chaos import open_chaos
from finevox.datasets.description import open_described
from finevox.datasets.folders import open_folders
from finevox.datasets.ircad import open_ircad
from finevox.datasets.manifest import open_manifest
from finevox.errors import InputError
from finevox.files import PathLike
from finevox.io import ReadOptions
from finevox.io.reading import structure_values
from finevox.io.tree import locate
from finevox.targets import name_key

_LAYOUTS = (open_manifest, open_described, open_folders, open_ircad, open_chaos, open_brats)


def open_dataset(
    path: PathLike, *, structures: Sequence[str] = (), orientation: str | None = None
) -> Dataset:
    """List the cases of a folder, zip or CSV manifest, without reading their voxels.

    Args:
        structures: Where labels are named structures, those to take. Later ones win.
        orientation: Where the axes point, for files that do not say.
    """
    if dataset := find_dataset(Path(path), ReadOptions(None, orientation, tuple(structures))):
        return dataset
    raise InputError(
        f"{path}: is no dataset. Expected a CSV manifest, or a folder with a dataset.json, with "
        "images and labels folders, or with BraTS, 3D-IRCADb or CHAOS cases."
    )


def find_dataset(path: Path, options: ReadOptions) -> Dataset | None:
    """The dataset at `path`, or None if it has no known layout."""
    locate(path)
    dataset = next(filter(None, (open_layout(path, options) for open_layout in _LAYOUTS)), None)
    if dataset is None or dataset.layout == "3D-IRCADb":
        return dataset
    if dataset.label_names and options.structures:
        raise InputError(f"{path}: has label maps, not separate structures. Choose with --target.")
    return dataset if dataset.label_names else _numbered_by_name(dataset, options)


def _numbered_by_name(dataset: Dataset, options: ReadOptions) -> Dataset:
    """Give each named structure one value, as files number their structures each their own way."""
    structures = options.structures
    if not structures:
        found = [
            pair for case in dataset.cases if case.label for pair in structure_values(case.label)
        ]
        spellings = {name_key(name): name for name, _ in reversed(found)}
        pairs = {(name_key(name), value) for name, value in found}
        if len(pairs) == len(spellings) == len({value for _, value in pairs}):
            return dataset
        structures = tuple(
            spellings[key] for key in dict.fromkeys(name_key(name) for name, _ in found)
        )
    numbered = partial(
        replace, structures=structures, allow_absent=True, later_wins=bool(options.structures)
    )
    cases = tuple(replace(case, options=numbered(case.options)) for case in dataset.cases)
    names = {
        value: text.partition("=")[0].strip() for value, text in enumerate(structures, start=1)
    }
    return replace(dataset, cases=cases, label_names=names)
