"""Where the marks of a plot go, in percent of its width or height. Templates draw them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, floor, isfinite, log10

import numpy as np


@dataclass(frozen=True)
class Axis:
    """Runs from its first tick to its last."""

    ticks: tuple[float, ...]
    is_logarithmic: bool = False

    @classmethod
    def around(cls, values: Sequence[float]) -> "Axis":
        finite = [value for value in values if isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        if low >= 0 and high > 20 * max(float(np.median(finite)), 1):
            # A missed structure's distance would squeeze all others into a corner.
            return cls(tuple(10**power for power in range(ceil(log10(high)) + 1)), True)
        span = high - low or abs(high) or 1
        unit = 10 ** floor(log10(span / 4))
        step = next(unit * each for each in (1, 2, 2.5, 5, 10) if unit * each >= span / 4)
        first, last = floor(low / step + 1e-9), ceil(high / step - 1e-9)
        if first == last:
            first, last = (first - 1, last) if first > 0 else (first, last + 1)
        return cls(tuple(number * step for number in range(first, last + 1)))

    def place(self, value: float) -> float:
        if self.is_logarithmic:
            return round(100 * log10(max(value, 1)) / log10(self.ticks[-1]), 1)
        return round(100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 1)

    @property
    def labels(self) -> list[tuple[float, str]]:
        return [(self.place(tick), f"{tick:,.6g}") for tick in self.ticks]


@dataclass(frozen=True)
class Strip:
    """One structure's cases as dots (case, x, y), over their quartiles."""

    name: str
    axis: Axis
    quartiles: list[float]
    dots: list[tuple[str, float, int]]


def strips(values: Mapping[str, Mapping[str, float]], *, one_axis: bool) -> list[Strip]:
    """From values by structure, then by case."""
    known = {name: {c: v for c, v in own.items() if isfinite(v)} for name, own in values.items()}
    shared, result = Axis.around([v for own in known.values() for v in own.values()]), []
    for name, own in known.items():
        if own:
            axis = shared if one_axis else Axis.around(list(own.values()))
            quartiles = np.percentile(list(own.values()), (25, 50, 75)).tolist()
            heights = np.random.default_rng(0).integers(25, 76, len(own)).tolist()
            dots = [(c, axis.place(v), y) for (c, v), y in zip(own.items(), heights, strict=True)]
            result.append(Strip(name, axis, [axis.place(each) for each in quartiles], dots))
    return result


@dataclass(frozen=True)
class Curves:
    x: Axis
    y: Axis
    lines: list[list[tuple[float, float]]]

    @classmethod
    def of(cls, lines: Sequence[Sequence[tuple[float, float]]]) -> "Curves":
        x = Axis.around([0, max((point[0] for line in lines for point in line), default=1)])
        y = Axis.around([point[1] for line in lines for point in line])
        return cls(x, y, [[(x.place(a), 100 - y.place(b)) for a, b in line] for line in lines])
