"""A run's log as it grows: a CSV, and TensorBoard events where that is installed."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from finevox.files import write_text
from finevox.spreadsheets import csv_text
from finevox.training.checkpoint import FoldState
from finevox.training.run_folder import RunFolder


class Journal:
    def __init__(self, folder: RunFolder, folds: Sequence[FoldState]) -> None:
        self.folder, self.folds = folder, folds
        self.events: dict[int, Any] = {}

    def add_latest(self, fold: int) -> None:
        rows = [
            {"fold": number, **row.model_dump()}
            for number, state in enumerate(self.folds)
            for row in state.log
        ]
        write_text(self.folder.log, csv_text(rows))
        # The events only repeat the CSV, so a run need not stop for them.
        if find_spec("tensorboard"):
            with suppress(OSError):
                self._add_event(fold)

    def close(self) -> None:
        for writer in self.events.values():
            with suppress(OSError):
                writer.close()

    def _add_event(self, fold: int) -> None:
        row = self.folds[fold].log[-1]
        if fold not in self.events:
            from torch.utils.tensorboard import SummaryWriter

            # Events from here on are of steps that an interrupted attempt had not saved.
            path = self.folder.path / "tensorboard" / f"fold-{fold}"
            self.events[fold] = SummaryWriter(path, purge_step=row.step, flush_secs=10)
        for name in ("loss", "validation_dice"):
            if (value := getattr(row, name)) is not None:
                self.events[fold].add_scalar(name, value, row.step)
