"""Keeping the slices that a user drew, and taking the rest from the model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from finevox.datasets import Case, find_masks
from finevox.datasets.sparse import UNLABELLED
from finevox.errors import InputError, listed
from finevox.io import ReadOptions
from finevox.labels import label_dtype, label_values
from finevox.targets import name_key
from finevox.volume import Volume


def find_drawn(
    path: Path, cases: Sequence[Case], options: ReadOptions, ignore_label: int | None
) -> dict[str, Case]:
    """Each case's sparse labels. Without an ignore label, empty slices are the unlabelled ones."""
    found = {case.name: case for case in find_masks(path, options)}
    if len(cases) == 1 and [case.label for case in found.values()] == [path]:
        found = {cases[0].name: found.popitem()[1]}
    if missing := [case.name for case in cases if case.name not in found]:
        raise InputError(f"{path}: has no labels for {listed(missing)}.")
    for name, case in found.items():
        ignored = case.ignore_label if ignore_label is None else ignore_label
        own = UNLABELLED if ignored is None else ignored
        found[name] = replace(case, ignore_label=own, sparse=ignored is None)
    return found


def completed(mask: Volume, drawn: Case, scan: Volume) -> Volume:
    """`mask` with the drawn voxels put in, by name where they have one."""
    labels = drawn.read_label(scan)
    by_name = {name_key(name): value for value, name in mask.label_names.items()}
    known = {value for target in mask.targets for value in target.values}
    result = np.where(labels.array == drawn.ignore_label, mask.array, 0).astype(np.int32)
    for value in set(label_values(labels.array)) - {drawn.ignore_label}:
        name = labels.label_names.get(value, str(value))
        own = by_name.get(name_key(name), value if value in known else None)
        if own is None:
            raise InputError(f"{labels.name}: has label '{name}', which the model does not write.")
        result[labels.array == value] = own
    return replace(mask, array=result.astype(label_dtype(result.min(), result.max())))
