"""The time that a run has, and has used."""

import time
from dataclasses import dataclass, field
from math import ceil, inf

from finevox.durations import format_duration
from finevox.errors import TrainingError


def too_little_time(overhead: float) -> TrainingError:
    return TrainingError(
        f"Preparation and validation take about {format_duration(ceil(overhead))}, which leaves "
        f"too little time to train. Give --time {format_duration(max(3 * overhead, 30))} or more."
    )


@dataclass
class Clock:
    """
    Attributes:
        earlier: Seconds that an interrupted attempt at the same run has used.
    """

    budget: float = inf
    started: float = field(default_factory=time.monotonic)
    earlier: float = 0.0

    @property
    def elapsed(self) -> float:
        return self.earlier + time.monotonic() - self.started

    @property
    def left(self) -> float:
        return self.budget - self.elapsed
