"""Answers to what a file may leave open."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from finevox.errors import InputError
from finevox.geometry import Array
from finevox.targets import one_or_more

_DIRECTIONS = {"R": (0, 1), "L": (0, -1), "A": (1, 1), "P": (1, -1), "S": (2, 1), "I": (2, -1)}
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True)
class ReadOptions:
    """
    Attributes:
        series: Which DICOM series to take, where there are several.
        orientation: Where the axes point, such as "LPS", for files that do not say.
        structures: `NAME` or `NAME=PATTERN,...` of the structures to take. Later ones win.
        allow_absent: A structure that a file lacks is empty, not a mistake.
        later_wins: The user ordered `structures`. If not, a partial overlap is refused.
    """

    series: str | None = None
    orientation: str | None = None
    structures: tuple[str, ...] = ()
    allow_absent: bool = False
    later_wins: bool = True

    @classmethod
    def of(
        cls, series: str | int | None, orientation: str | None, structures: Sequence[str] = ()
    ) -> "ReadOptions":
        """From a caller's arguments."""
        return cls(None if series is None else str(series), orientation, one_or_more(structures))

    def assumed_affine(self, name: object, spacing_mm: Array) -> Array:
        """The affine of a file that states no orientation."""
        if self.orientation is None:
            raise InputError(
                f"{name}: states no orientation, so left and right are unknown. Say where its "
                "axes point with --orientation, as in RAS or LPS."
            )
        axes = [_DIRECTIONS.get(letter, (-1, 0)) for letter in self.orientation.upper()]
        if sorted(axis for axis, _ in axes) != [0, 1, 2]:
            raise InputError(
                f"Orientation '{self.orientation}': expected R or L, A or P, and S or I, once each."
            )
        affine = np.diag([0.0, 0.0, 0.0, 1.0])
        for column, (axis, sign) in enumerate(axes):
            affine[axis, column] = sign * spacing_mm[column]
        return affine
