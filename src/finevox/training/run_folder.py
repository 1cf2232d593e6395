"""A run's folder: what was asked for, what was planned, and the files beside them."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from finevox.datasets.case import SPLITS_NAME
from finevox.datasets.splits import Split
from finevox.errors import InputError, OutputError, TrainingError
from finevox.files import write_text
from finevox.inference.info import ModelInfo
from finevox.inference.locating import MODEL_NAME
from finevox.inference.model_file import ModelFile
from finevox.records import Record, read_record
from finevox.refinement.fitting import Anatomy
from finevox.training.request import Request, differences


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
            return (
                self.model.exists() and not ModelFile.read(self.model).info.provenance.interrupted
            )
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
            differences(setup.request.model_dump(mode="json"), request.model_dump(mode="json"))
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
