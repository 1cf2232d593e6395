"""Which cases train, validate and test. Folds are in nnU-Net's `splits_final.json` format."""

import logging
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, NonNegativeInt

from finevox.datasets.case import Case, Dataset
from finevox.errors import InputError, listed
from finevox.records import Record, read_record

log = logging.getLogger(__name__)
_FOLDS = 5


class SplitRule(Record):
    """
    Attributes:
        fold: The fold to train, or "all" to train on every case.
        cv: Train this many folds instead.
        test: The share of patients that are kept back from training and tuning.
        validation_cases: Cases by name. They apply to a dataset that has all of them.
        test_cases: Likewise.
    """

    fold: NonNegativeInt | Literal["all"] = 0
    cv: Annotated[int, Field(ge=2)] | None = None
    test: Annotated[float, Field(ge=0, lt=1)] = 0.0
    validation_cases: tuple[str, ...] = ()
    test_cases: tuple[str, ...] = ()


class Fold(BaseModel, frozen=True):
    train: tuple[str, ...]
    val: tuple[str, ...]


class Split(Record):
    folds: tuple[Fold, ...]
    test: tuple[str, ...] = ()


def choose_split(dataset: Dataset, rule: SplitRule, seed: int) -> Split:
    """The dataset's own folds where it has enough, else seeded ones that keep patients together."""
    named_validation, named_test = rule.validation_cases, rule.test_cases
    if missing := {*named_validation, *named_test} - {case.name for case in dataset.cases}:
        log.warning("The recipe's split is not used: there is no case %s.", min(missing))
        named_validation = named_test = ()
    test = _with_their_patients(dataset.cases, named_test)
    if rule.test and not test:
        patients = _shuffled_patients(dataset.cases, seed)
        count = max(round(rule.test * len(patients)), 1)
        drawn = {patients[int((index + 0.5) * len(patients) / count)] for index in range(count)}
        test = tuple(case.name for case in dataset.cases if _patient(case) in drawn)
    cases = [case for case in dataset.cases if case.name not in test]
    if rule.cv:
        folds = _folds(dataset, cases, seed, rule.cv)[: rule.cv]
    elif rule.fold == "all":
        folds = [_fold(cases, ())]
    elif named_validation and rule.fold == 0:
        folds = [_fold(cases, _with_their_patients(cases, named_validation))]
    else:
        folds = _folds(dataset, cases, seed, None)
        if rule.fold >= len(folds):
            raise InputError(
                f"{dataset.root}: has folds 0 to {len(folds) - 1}, and no fold {rule.fold}."
            )
        folds = [folds[rule.fold]]
    if not all(fold.train for fold in folds):
        raise InputError(f"{dataset.root}: this split leaves no cases to train on.")
    return Split(folds=tuple(folds), test=test)


def _folds(dataset: Dataset, cases: Sequence[Case], seed: int, needed: int | None) -> list[Fold]:
    path = dataset.splits_path
    if path.is_file() and len(stored := _stored_folds(path, dataset)) >= (needed or 1):
        kept = {case.name for case in cases}
        return [
            Fold(
                train=tuple(name for name in fold.train if name in kept),
                val=tuple(name for name in fold.val if name in kept),
            )
            for fold in stored
        ]
    patients = _shuffled_patients(cases, seed)
    if len(patients) < (needed or 2):
        raise InputError(
            f"{dataset.root}: {len(patients)} patient(s) cannot be split into {needed or 2} parts. "
            "Add cases, or use --fold all."
        )
    count = needed or min(_FOLDS, len(patients))
    parts = [set(patients[index::count]) for index in range(count)]
    return [_fold(cases, [c.name for c in cases if _patient(c) in part]) for part in parts]


def _stored_folds(path: Path, dataset: Dataset) -> list[Fold]:
    folds = read_record(path, list[Fold])
    known = {case.name for case in dataset.cases}
    for index, fold in enumerate(folds):
        if unknown := [name for name in (*fold.train, *fold.val) if name not in known]:
            raise InputError(f"{path}: lists cases that the dataset lacks: {listed(unknown)}.")
        if leaked := sorted(set(fold.val) & set(_with_their_patients(dataset.cases, fold.train))):
            raise InputError(
                f"{path}: fold {index} validates on cases or patients that it also trains on: "
                f"{listed(leaked)}. Correct it, or remove it to get a seeded split."
            )
    return folds


def _fold(cases: Sequence[Case], validation: Sequence[str]) -> Fold:
    held_out = set(validation)
    return Fold(train=tuple(c.name for c in cases if c.name not in held_out), val=tuple(validation))


def _patient(case: Case) -> str:
    return case.patient or case.name


def _with_their_patients(cases: Sequence[Case], names: Sequence[str]) -> tuple[str, ...]:
    chosen = set(names)
    patients = {_patient(case) for case in cases if case.name in chosen}
    return tuple(case.name for case in cases if _patient(case) in patients)


def _shuffled_patients(cases: Sequence[Case], seed: int) -> list[str]:
    """Shuffled within each stratum, so that evenly spread picks are stratified."""
    strata = {_patient(case): case.stratum for case in cases}
    patients = sorted(strata)
    random.Random(seed).shuffle(patients)
    return sorted(patients, key=strata.__getitem__)
