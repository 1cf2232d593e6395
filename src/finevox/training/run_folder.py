"""A run's folder: what was asked for, what was planned, and the files beside them."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import NonNegativeInt, PositiveInt

from finevox.datasets import Dataset
from finevox.datasets.case import SPLITS_NAME
from finevox.datasets.splits import Split
from finevox.errors import InputError, OutputError, TrainingError
from finevox.files import write_text
from finevox.inference.fitting import Anatomy
from finevox.inference.info import ModelInfo
from finevox.inference.locating import MODEL_NAME
from finevox.inference.model_file import read_model_file
from finevox.records import Record, read_record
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


class Setup(Record):
    """What preparation found.

    Attributes:
        cached: The cases in the cache, in its order.
        seconds: The time budget, whether asked for or chosen.
        seconds_per_case: What reading and preparing one case took.
    """

    request: Request
    split: Split
    info: ModelInfo
    anatomy: dict[str, Anatomy]
    cached: tuple[str, ...]
    seconds: float | None
    seconds_per_case: float


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / MODEL_NAME

    @property
    def cache(self) -> Path:
        return self.path / "finevox-cache"

    @property
    def log(self) -> Path:
        return self.path / "log.csv"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def is_finished(self) -> bool:
        try:
            return self.model.exists() and not read_model_file(self.model)[1].provenance.interrupted
        except InputError:
            if self.has_checkpoints:
                return False
            raise

    @property
    def has_checkpoints(self) -> bool:
        return any(self.path.glob("checkpoint-*.safetensors"))

    def checkpoint(self, fold: int) -> Path:
        return self.path / f"checkpoint-{fold}.safetensors"

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise TrainingError(f"{self.path}: another command is training here.") from error
        except OSError as error:
            raise OutputError(f"{self.path}: cannot hold a run ({error.strerror}).") from error
        with lock:
            yield

    def earlier_setup(self, request: Request) -> Setup | None:
        """The setup of an earlier attempt at `request`. Raises rather than replace other work."""
        path = self.path / "run.json"
        if not path.exists():
            own_names = (
                MODEL_NAME,
                SPLITS_NAME,
                "log.csv",
                "validation.csv",
                "test.csv",
                "report.html",
            )
            if taken := [name for name in own_names if (self.path / name).exists()]:
                raise OutputError(
                    f"{self.path}: is no run, yet holds {taken[0]}. Choose another folder."
                )
            return None
        setup = read_record(path, Setup)
        changes = list(
            _differences(setup.request.model_dump(mode="json"), request.model_dump(mode="json"))
        )
        if not changes:
            return setup
        if not (self.model.exists() or self.has_checkpoints):
            return None
        raise TrainingError(
            f"{self.path}: holds a run with other settings ({'; '.join(changes)}). "
            "Repeat its command to resume it, or choose another folder."
        )

    def save_setup(self, setup: Setup) -> None:
        write_text(self.path / "run.json", setup.model_dump_json(indent=1))
        folds = [fold.model_dump() for fold in setup.split.folds]
        write_text(self.path / SPLITS_NAME, json.dumps(folds, indent=1))

    def clear_scratch(self) -> None:
        """Remove what only resuming needs, and what a killed process left half written."""
        shutil.rmtree(self.cache, ignore_errors=True)
        for pattern in ("checkpoint-*.safetensors", ".partial-*"):
            for path in self.path.glob(pattern):
                path.unlink()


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


def _differences(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in new.items():
        if isinstance(value, dict):
            yield from _differences(old[key], value, f"{prefix}{key}.")
        elif value != old[key]:
            yield f"{prefix}{key} was {old[key]} and is now {value}"
