"""Live progress on a terminal, and a line now and then in a log."""

import time
from types import TracebackType
from typing import TYPE_CHECKING

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from finevox.cli.console import messages

if TYPE_CHECKING:
    from finevox.training.clock import Progress as Report

_LINE_SECONDS = 15


class Display:
    def __init__(self, stage: str = "Starting", *, quiet: bool = False) -> None:
        self.is_live = messages.is_terminal and not quiet
        self.is_logged = not messages.is_terminal and not quiet
        self.stage, self.last_line = stage, time.monotonic()
        self.bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(24),
            TaskProgressColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            console=messages,
            transient=True,
            refresh_per_second=4,
            disable=not self.is_live,
        )
        self.task = self.bar.add_task(stage, total=1, detail="")

    def __enter__(self) -> "Display":
        if self.is_live:
            self.bar.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self.is_live:
            self.bar.stop()

    def count(self, done: int, total: int) -> None:
        self._show(self.stage, done / total, f"{done} of {total}")

    def report(self, report: "Report") -> None:
        self._show(report.stage, report.done, report.detail)

    def _show(self, stage: str, done: float, detail: str) -> None:
        self.bar.update(self.task, description=stage, completed=done, detail=detail)
        if self.is_logged and time.monotonic() - self.last_line > _LINE_SECONDS:
            messages.print(f"{stage} {done:.0%} {detail}")
            self.last_line = time.monotonic()
