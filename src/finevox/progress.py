"""How far a job has come: live on a terminal, and as a line now and then in the log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console

from finevox.durations import format_duration

log = logging.getLogger(__name__)

# Names of cases and labels are users' text, so brackets in them must not act as markup.
messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_LINE_SECONDS = 10


@dataclass(frozen=True)
class Progress:
    """How far a stage has come, from 0 to 1."""

    stage: str
    done: float
    loss: float | None = None
    dice: float | None = None
    seconds_left: float | None = None

    @property
    def detail(self) -> str:
        parts = (
            self.loss is not None and f"loss {self.loss:.3f}",
            self.dice is not None and f"validation Dice {self.dice:.3f}",
            self.seconds_left is not None and f"{format_duration(self.seconds_left)} left",
        )
        return ", ".join(part for part in parts if part)


OnProgress = Callable[[Progress], None]
# Gets the number of items done, and their total.
OnCount = Callable[[int, int], None]


class Display:
    """The bar pulses until it is told how far the job is."""

    def __init__(self, stage: str) -> None:
        from rich import progress

        self.stage, self.last_line = stage, time.monotonic()
        self.bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(24),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[detail]}", markup=False),
            console=messages,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self.task = self.bar.add_task(stage, total=None, detail="")

    def count(self, done: int, total: int) -> None:
        self._show(self.stage, done / total, f"{done} of {total}")

    def report(self, report: Progress) -> None:
        self._show(report.stage, report.done, report.detail)

    def _show(self, stage: str, done: float, detail: str) -> None:
        self.bar.update(self.task, description=stage, total=1, completed=done, detail=detail)
        if not self.bar.live.is_started and time.monotonic() - self.last_line > _LINE_SECONDS:
            (messages.print if messages.is_jupyter else log.info)(f"{stage} {done:.0%} {detail}")
            self.last_line = time.monotonic()


@contextmanager
def shown(stage: str, *, unless: object = None) -> Iterator[Display]:
    """A display that is live on a terminal, `unless` the caller has one of its own."""
    display = Display(stage)
    if unless or not messages.is_terminal:
        yield display
    else:
        with display.bar:
            yield display
