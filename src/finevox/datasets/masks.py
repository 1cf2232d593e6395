"""Turning a path that a user gives to `evaluate` into cases with labels."""

from pathlib import Path

from finevox import io
from finevox.datasets.brats import brats_labels, enhancing_value
from finevox.datasets.case import Case, Dataset
from finevox.datasets.channels import split_channel
from finevox.datasets.description import open_described
from finevox.datasets.layouts import find_dataset
from finevox.errors import InputError

PROBABILITIES_SUFFIX = "_probabilities"


def find_masks(path: Path) -> list[Case]:
    """The masks in a file, a folder or a dataset, with whatever names their labels."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if dataset := path.is_dir() and find_dataset(path):
        return [case for case in dataset.cases if case.label]
    folder = path if path.is_dir() else path.parent
    files = [path]
    if path.is_dir():
        files = [
            each
            for each in sorted(path.iterdir())
            if io.is_volume_file(each) and not io.case_name(each).endswith(PROBABILITIES_SUFFIX)
        ]
    if not files:
        raise InputError(f"{path}: holds no masks.")
    folder = folder.resolve()
    owner = open_described(folder.parent) if folder.name in ("labelsTr", "labelsTs") else None
    return [_mask_case(each, owner) for each in files]


def _mask_case(path: Path, owner: Dataset | None) -> Case:
    name, key = split_channel(path)
    if key == "seg" and name.lower().startswith("brats"):
        names, targets = brats_labels(enhancing_value(path))
        return Case(name, (), path, label_names=names, targets=targets)
    names, targets = (dict(owner.label_names), owner.targets) if owner else ({}, ())
    return Case(io.case_name(path), (), path, label_names=names, targets=targets)
