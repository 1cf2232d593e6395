"""Parallel slices as a grid. Each is placed by its own position, never by name or thickness."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from finevox.errors import InputError
from finevox.geometry import Array, Grid, Reorientation
from finevox.io.dicom.frames import Frame
from finevox.io.dicom.instances import Instance
from finevox.io.limits import check_shape
from finevox.io.options import LPS_TO_RAS
from finevox.volume import Volume

SAME_PLACE_MM = 0.01
# Of the step between slices: positions are often rounded.
_EVEN = 0.1
# A longer gap is missing anatomy, which interpolation would invent.
_MAX_GAP_MM, _MAX_GAP_STEPS = 15.0, 3.5


@dataclass(frozen=True, eq=False)
class Stack:
    """An even grid (columns, rows, slices), and where the original slices lie on it.

    Attributes:
        positions: Each original slice's index along the grid's last axis; fractional if uneven.
        frames: The original slices, or nothing for a grid that is not from DICOM.
    """

    grid: Grid
    positions: Array
    frames: tuple[Frame, ...] = ()

    @classmethod
    def of(cls, frames: Sequence[Frame], name: object) -> "Stack":
        frames = [frames[index] for index in np.argsort(depths_mm(frames), kind="stable")]
        origins, depths = np.array([frame.origin for frame in frames]), depths_mm(frames)
        gaps, extent = np.diff(depths), depths[-1] - depths[0]
        if gaps.min() < SAME_PLACE_MM:
            raise InputError(f"{name}: several slices lie at one position, as in a time series.")
        shares = (depths - depths[0]) / extent
        aside = origins - origins[0] - shares[:, None] * (origins[-1] - origins[0])
        if (
            np.linalg.norm(aside, axis=1).max()
            > 0.5 * np.linalg.norm(frames[0].steps, axis=1).min()
        ):
            raise InputError(f"{name}: its slices are shifted sideways against each other.")
        count, positions = len(frames), np.arange(len(frames), dtype=float)
        if np.abs(shares * (count - 1) - positions).max() > _EVEN:
            if gaps.max() > max(_MAX_GAP_MM, _MAX_GAP_STEPS * np.median(gaps)):
                raise InputError(
                    f"{name}: has a gap of {gaps.max():.4g} mm between slices that are mostly "
                    f"{np.median(gaps):.3g} mm apart, so slices are missing. Export it again."
                )
            count = max(round(extent / max(gaps.min(), np.median(gaps) / 8)), count - 1) + 1
            positions = shares * (count - 1)
            positions = np.where(
                np.abs(positions - positions.round()) < 0.02, positions.round(), positions
            )
        affine = np.eye(4)
        affine[:3] = np.transpose(
            [*frames[0].steps, (origins[-1] - origins[0]) / (count - 1), origins[0]]
        )
        check_shape(name, (*frames[0].shape, count))
        return cls(Grid((*frames[0].shape, count), LPS_TO_RAS @ affine), positions, tuple(frames))

    @classmethod
    def behind(cls, reference: Volume, axes_lps: Array | None = None) -> "Stack":
        """The series that `reference` came from, else its own grid turned to `axes_lps`."""
        stack = reference.source.header if reference.source else None
        if isinstance(stack, Stack):
            turn = Reorientation.between(reference.affine, stack.grid.affine)
            if turn.apply_to_grid(reference.grid).matches(stack.grid):
                return stack
        grid = reference.grid
        if axes_lps is not None:
            grid = Reorientation.between(grid.affine, LPS_TO_RAS[:3, :3] @ axes_lps).apply_to_grid(
                grid
            )
        return cls(grid, np.arange(grid.shape[2], dtype=float))

    @property
    def is_even(self) -> bool:
        return len(self.positions) == self.grid.shape[2] and not (self.positions % 1).any()

    def require_source_of(
        self, labels: Instance, uids: set[str], drawn: set[int], name: object
    ) -> None:
        """Raise if labels that refer to `uids`, and lie on the slices `drawn`, are another scan's.

        Two patients' slices often lie at the same positions, so geometry alone could not tell.
        """
        keywords = ("SeriesInstanceUID", "SOPInstanceUID")
        if any(uids & {frame.instance.text(each) for frame in self.frames for each in keywords}):
            return
        space = self.frames[0].instance.text("FrameOfReferenceUID") if self.frames else ""
        # Labels from a thicker series of the same scan would come out striped.
        is_striped = len(drawn) > 2 and np.diff(sorted(drawn)).min() > 1
        if is_striped or (space and any(uids) and space not in uids):
            raise InputError(
                f"{labels.node.path}: refers to images that are not in {name}. "
                "Name the series that it was drawn on with --reference."
            )

    def to_voxels(self, points_lps: Array) -> Array:
        inverse = np.linalg.inv(LPS_TO_RAS @ self.grid.affine)
        return points_lps @ inverse[:3, :3].T + inverse[:3, 3]

    def slice_at(self, position: Array) -> int | None:
        """The original slice in which all these positions along the last axis lie, if any."""
        nearest = int(np.abs(self.positions - position.mean()).argmin())
        return nearest if np.abs(position - self.positions[nearest]).max() <= 0.25 else None

    def labels_on_grid(self, slices: Array) -> Array:
        """From (original slices, rows, columns) to the grid, by the nearest slice."""
        if self.is_even:
            return slices.T
        distances = np.abs(np.arange(self.grid.shape[2])[:, None] - self.positions)
        return slices[distances.argmin(axis=1)].T

    def labels_on_slices(self, labels: Array) -> Array:
        """The way back: from the grid to (original slices, rows, columns)."""
        return labels.T if self.is_even else labels.T[np.rint(self.positions).astype(int)]

    def values_on_grid(self, slices: Array) -> Array:
        """From (original slices, rows, columns) to the grid, linearly."""
        if self.is_even:
            return slices.T
        wanted = np.interp(np.arange(self.grid.shape[2]), self.positions, np.arange(len(slices)))
        result = np.empty((len(wanted), *slices.shape[1:]), np.float32)
        for plane, index in zip(result, wanted, strict=True):
            below = min(int(index), len(slices) - 2)
            plane[...] = (below + 1 - index) * slices[below] + (index - below) * slices[below + 1]
        return result.T


def normal(frame: Frame) -> Array:
    direction = np.cross(*frame.steps)
    return direction / (np.linalg.norm(direction) or 1)


def depths_mm(frames: Sequence[Frame]) -> Array:
    """Positions along the normal that the frames share."""
    return np.array([frame.origin for frame in frames]) @ normal(frames[0])
