"""What a run was asked for, and how two requests differ."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from finevox.datasets import Dataset
from finevox.records import Record
from finevox.targets import Target
from finevox.training.recipe import Recipe


class Request(Record):
    """All that decides a run's result. A folder resumes only under the same request."""

    dataset: str
    recipe: Recipe
    targets: tuple[Target, ...]
    seconds: float | None
    steps: PositiveInt | None
    seed: NonNegativeInt
    ignore_label: int | None
    sparse: bool
    start_from: str | None


def dataset_digest(dataset: Dataset) -> str:
    """Follows the cases' names, their labels and both ends of their images, not their place."""
    digest = hashlib.sha256(repr((dataset.channel_names, dataset.targets)).encode())
    paths = [(dataset.root if dataset.root.suffix == ".zip" else dataset.splits_path, False)]
    for case in dataset.cases:
        digest.update(f"{case.name} {case.patient} {case.options}".encode())
        paths += [(path, False) for path in case.images]
        if case.label:
            data_files = (case.label.with_suffix(each) for each in (".raw", ".zraw", ".raw.gz"))
            paths += [(path, True) for path in (case.label, *data_files)]
    for path, is_label in paths:
        for file in filter(Path.is_file, sorted(path.rglob("*")) if path.is_dir() else [path]):
            size = file.stat().st_size
            with file.open("rb") as stream:
                digest.update(b"%d" % size + stream.read(size if is_label else 4096))
                stream.seek(max(size - 4096, 0))
                digest.update(stream.read())
    return f"{len(dataset.cases)} cases, {digest.hexdigest()[:12]}"


def differences(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in new.items():
        if isinstance(value, dict):
            yield from differences(old[key], value, f"{prefix}{key}.")
        elif value != old[key]:
            yield f"{prefix}{key} was {old[key]} and is now {value}"
