"""Time budgets, and reports of progress."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from math import ceil, inf

from finevox.errors import InputError, TrainingError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_UNITS = r"(s)(?:ec(?:ond)?s?)?|(m)(?:in(?:ute)?s?)?|(h)(?:(?:ou)?rs?)?|(d)(?:ays?)?"
_PART = rf"(\d+(?:\.\d+)?)\s*(?:{_UNITS})\s*"


def parse_duration(duration: str | float) -> float:
    """Seconds from text such as "90s", "10m" or "1h30m", or from a number of seconds."""
    if isinstance(duration, str):
        text = duration.strip().lower()
        if not re.fullmatch(f"(?:{_PART})+", text):
            raise InputError(f"Time '{duration}': expected a unit, as in 90s, 10m or 1h30m.")
        parts = re.findall(_PART, text)
        duration = sum(float(number) * _SECONDS["".join(unit)] for number, *unit in parts)
    if not 0 < duration < inf:
        raise InputError(f"The time is {duration:g} s, expected more than 0.")
    return duration


def format_duration(seconds: float) -> str:
    """As `parse_duration` reads it."""
    minutes, rest = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"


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
