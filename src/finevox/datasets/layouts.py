"""Recognising a dataset's layout."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from finevox.datasets.brats import open_brats
from finevox.datasets.case import Dataset
from finevox.datasets.case_folders import open_case_folders
from finevox.datasets.chaos import open_chaos
from finevox.datasets.description import open_described
from finevox.datasets.folders import open_folders
from finevox.datasets.ircad import open_ircad
from finevox.datasets.label_names import read_label_names
from finevox.datasets.manifest import open_manifest
from finevox.errors import InputError, unknown_name
from finevox.files import PathLike, as_path
from finevox.io import ReadOptions
from finevox.io.probing import structure_values
from finevox.io.structures import matching_names
from finevox.io.tree import locate
from finevox.targets import name_key, targets_of_labels

_LAYOUTS = (
    open_manifest,
    open_described,
    open_folders,
    open_ircad,
    open_chaos,
    open_brats,
    open_case_folders,
)


def open_dataset(
    path: PathLike,
    *,
    structures: Sequence[str] = (),
    series: str | None = None,
    orientation: str | None = None,
) -> Dataset:
    """List the cases of a folder, zip or CSV manifest, without reading their voxels.

    Args:
        structures: Where labels are named structures, those to take. Later ones win.
        series: The DICOM series to take from cases that have several.
        orientation: Where the axes point, for files that do not say.
    """
    if dataset := find_dataset(as_path(path), ReadOptions.of(series, orientation, structures)):
        return dataset
    raise InputError(
        f"{path}: is no dataset. Expected a CSV manifest, or a folder with a dataset.json, with "
        "images and labels folders, with just an image and a mask, so named, in a folder for "
        "each case, or with BraTS, 3D-IRCADb or CHAOS cases."
    )


def find_dataset(path: Path, options: ReadOptions) -> Dataset | None:
    """The dataset at `path`, or None if it has no known layout."""
    locate(path)
    dataset = next(filter(None, (open_layout(path, options) for open_layout in _LAYOUTS)), None)
    if dataset and options.structures:
        names = sorted({name for name, _ in _structures_of(dataset)})
        for choice in options.structures if names else ():
            if not matching_names(choice, names)[1]:
                raise unknown_name(f"structure of {path},", choice, names)
    if dataset is None or dataset.layout == "3D-IRCADb":
        return dataset
    if not (dataset.label_names or _structures_of(dataset)) and (
        names_of := read_label_names(dataset.folder)
    ):
        dataset = replace(dataset, label_names=names_of, targets=targets_of_labels(names_of))
    if dataset.label_names and options.structures:
        raise InputError(f"{path}: has label maps, not separate structures. Choose with --target.")
    return dataset if dataset.label_names else _numbered_by_name(dataset, options)


def _structures_of(dataset: Dataset) -> list[tuple[str, int]]:
    return [pair for case in dataset.cases if case.label for pair in structure_values(case.label)]


def _numbered_by_name(dataset: Dataset, options: ReadOptions) -> Dataset:
    """Give each named structure one value, as files number their structures each their own way."""
    structures = options.structures
    if not structures:
        found = _structures_of(dataset)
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
