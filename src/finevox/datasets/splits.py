"""Which cases train and which validate, in nnU-Net's `splits_final.json` format."""

import random

from pydantic import BaseModel

from finevox.datasets.case import Dataset
from finevox.errors import InputError
from finevox.records import read_record

_FOLDS = 5


class Split(BaseModel, frozen=True):
    train: tuple[str, ...]
    val: tuple[str, ...]


def choose_split(dataset: Dataset, fold: int | str, seed: int) -> Split:
    """One fold of the dataset's own splits or of seeded ones; "all" trains on every case."""
    if fold == "all":
        return Split(train=tuple(case.name for case in dataset.cases), val=())
    path = dataset.root / "splits_final.json"
    splits = read_record(path, list[Split]) if path.is_file() else seeded_splits(dataset, seed)
    if not isinstance(fold, int) or not 0 <= fold < len(splits):
        raise InputError(
            f"{dataset.root}: has {len(splits)} fold(s), counted from 0, and no fold {fold}."
        )
    split = splits[fold]
    patients = {case.name: case.patient or case.name for case in dataset.cases}
    if unknown := [name for name in (*split.train, *split.val) if name not in patients]:
        raise InputError(f"{path}: lists cases that the dataset lacks: {', '.join(unknown[:5])}.")
    trained = {patients[name] for name in split.train}
    if leaked := [name for name in split.val if patients[name] in trained]:
        raise InputError(
            f"{path}: fold {fold} validates on cases or patients that it also trains on: "
            f"{', '.join(leaked[:5])}."
        )
    if not split.train:
        raise InputError(f"{path}: fold {fold} has no training cases.")
    return split


def seeded_splits(dataset: Dataset, seed: int, folds: int = _FOLDS) -> list[Split]:
    """Folds that validate each case once, and keep each patient on one side."""
    patients = sorted({case.patient or case.name for case in dataset.cases})
    if len(patients) < 2:
        raise InputError(
            f"{dataset.root}: one patient cannot be split into training and validation. "
            "Add cases, or use --fold all."
        )
    random.Random(seed).shuffle(patients)
    folds = min(folds, len(patients))
    fold_of = {patient: index % folds for index, patient in enumerate(patients)}
    cases = [(case.name, fold_of[case.patient or case.name]) for case in dataset.cases]
    return [
        Split(
            train=tuple(name for name, own in cases if own != fold),
            val=tuple(name for name, own in cases if own == fold),
        )
        for fold in range(folds)
    ]
