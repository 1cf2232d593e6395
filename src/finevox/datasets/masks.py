"""Turning a path that a user gives to `evaluate` into cases with labels."""

from dataclasses import replace
from pathlib import Path

from finevox.datasets.brats import brats_labels, enhancing_value
from finevox.datasets.case import Case, Dataset
from finevox.datasets.description import open_described
from finevox.datasets.layouts import find_dataset
from finevox.errors import InputError
from finevox.io import ReadOptions, case_name, is_volume_file
from finevox.io.channels import split_channel
from finevox.io.names import FORMAT_OF_ENDING, IRCAD_MASKS, ending
from finevox.io.probing import holds_dicom
from finevox.io.tree import locate
from finevox.volume import Volume

PROBABILITIES_SUFFIX = "_probabilities"


def probabilities_path(mask: Path) -> Path:
    return mask.with_name(f"{case_name(mask)}{PROBABILITIES_SUFFIX}.nii.gz")


def receipt_path(mask: Path) -> Path:
    """Where `predict` notes what a mask in a cohort's folder was made from."""
    return mask.parent / ".finevox" / f"{mask.name}.json"


def find_masks(path: Path, options: ReadOptions) -> list[Case]:
    """The masks in a file, a folder or a dataset, with whatever names their labels."""
    node = locate(path)
    if dataset := None if is_volume_file(path) else find_dataset(path, options):
        paths = [case for case in dataset.cases if case.label]
        if not paths:
            raise InputError(f"{path}: has no labels.")
        return paths
    entries = [path]
    if node.is_folder and path.name not in IRCAD_MASKS:
        children = node.children()
        files = [each.path for each in children if ending(each.path) in FORMAT_OF_ENDING]
        files = [each for each in files if not case_name(each).endswith(PROBABILITIES_SUFFIX)]
        folders = [] if holds_dicom(node) else [each.path for each in children if each.is_folder]
        entries = files or folders or entries
    return _mask_cases(entries, options)


def find_outputs(folder: Path) -> dict[str, Path]:
    """Each case's file of probabilities in a folder, or else its mask."""
    paths = [each.path for each in locate(folder).children()] if folder.is_dir() else []
    masks = {case_name(path): path for path in paths if ending(path) in FORMAT_OF_ENDING}
    soft = [
        path
        for path in paths
        if ending(path) == ".npz" or case_name(path).endswith(PROBABILITIES_SUFFIX)
    ]
    return masks | {case_name(path).removesuffix(PROBABILITIES_SUFFIX): path for path in soft}


def with_label_names(mask: Volume) -> Volume:
    """A mask that was read from a file, with the names that its place gives its labels."""
    if mask.targets or not mask.source or not is_volume_file(mask.source.path):
        return mask
    (case,) = _mask_cases([mask.source.path], ReadOptions())
    return replace(mask, label_names=case.label_names, targets=case.targets)


def _mask_cases(paths: list[Path], options: ReadOptions) -> list[Case]:
    folder = paths[0].absolute().parent
    is_described = folder.name in ("labelsTr", "labelsTs")
    owner = open_described(folder.parent, options) if is_described else None
    return [_mask_case(path, owner, options) for path in paths]


def _mask_case(path: Path, owner: Dataset | None, options: ReadOptions) -> Case:
    name, key = split_channel(path)
    if key == "seg" and name.lower().startswith("brats"):
        names, targets = brats_labels(enhancing_value(path))
        return Case(name, (), path, label_names=names, targets=targets, options=options)
    if owner:
        return replace(owner.cases[0], name=case_name(path), images=(), label=path)
    return Case(case_name(path), (), path, options=options)
