"""Voxel grids in the world, and the exact operations on them: flips, transposes and crops."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import permutations, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from finevox.errors import InputError

Array = NDArray[Any]
Box = tuple[slice, ...]

# Headers round positions; a tenth of a voxel is noise and moves no label.
_TOLERANCE_VOXELS = 0.1


@dataclass(frozen=True, eq=False)
class Grid:
    """A shape, and the 4 x 4 affine from voxel indices to voxel centres in RAS millimetres."""

    shape: tuple[int, ...]
    affine: Array

    @property
    def spacing_mm(self) -> tuple[float, ...]:
        return tuple(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())

    @property
    def box(self) -> Box:
        return tuple(slice(0, length) for length in self.shape)

    @property
    def voxel_mm3(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3])))

    @property
    def corners_mm(self) -> Array:
        """World positions (8, 3) of the corner voxels' centres."""
        corners = np.array(list(product(*((0, length - 1) for length in self.shape))))
        return corners @ self.affine[:3, :3].T + self.affine[:3, 3]

    def __str__(self) -> str:
        spacing = " x ".join(f"{step:.3g}" for step in self.spacing_mm)
        return f"{' x '.join(map(str, self.shape))} voxels of {spacing} mm"

    def offset_mm(self, other: "Grid") -> float:
        """The largest distance between matching corners of two grids."""
        return float(np.linalg.norm(self.corners_mm - other.corners_mm, axis=1).max())

    def matches(self, other: "Grid") -> bool:
        """Whether both grids have the same voxels in the same order, up to rounding noise."""
        tolerance_mm = _TOLERANCE_VOXELS * min(self.spacing_mm)
        return self.shape == other.shape and self.offset_mm(other) <= tolerance_mm

    def margins_in(self, other: "Grid") -> list[tuple[int, int]] | None:
        """If this grid is a box of `other`, the voxels before and after it along each axis."""
        before = np.rint(np.linalg.solve(other.affine, self.affine)[:3, 3]).astype(int)
        after, affine = other.shape - before - self.shape, other.affine.copy()
        affine[:3, 3] += affine[:3, :3] @ before
        is_box = min(*before, *after) >= 0 and self.matches(Grid(self.shape, affine))
        return list(zip(before.tolist(), after.tolist(), strict=True)) if is_box else None


@dataclass(frozen=True)
class Reorientation:
    """A lossless change of axes: new axis i is old axis `order[i]`, reversed if `flips[i]`."""

    order: tuple[int, ...]
    flips: tuple[bool, ...]

    @classmethod
    def between(cls, affine: Array, goal: Array) -> "Reorientation":
        """The change that brings the axes of `affine` closest to those of `goal`."""
        cosines = np.linalg.solve(_directions(goal), _directions(affine))
        order = max(permutations(range(3)), key=lambda o: np.abs(cosines[range(3), o]).sum())
        return cls(order, tuple(bool(cosines[new, old] < 0) for new, old in enumerate(order)))

    @classmethod
    def to_ras(cls, affine: Array) -> "Reorientation":
        """The change after which the axes run most nearly to the right, front and head."""
        return cls.between(affine, np.eye(4))

    @classmethod
    def to_memory_order(cls, array: Array) -> "Reorientation":
        """The change after which `array` is walked fastest: forwards, and last axis innermost."""
        order = tuple(sorted(range(3), key=lambda axis: -abs(array.strides[axis])))
        return cls(order, tuple(array.strides[axis] < 0 for axis in order))

    def inverse(self) -> "Reorientation":
        order = tuple(self.order.index(axis) for axis in range(3))
        return Reorientation(order, tuple(self.flips[axis] for axis in order))

    def apply(self, array: Array) -> Array:
        """A view of `array` on the new axes; any axis after the third stays."""
        moved = array.transpose(*self.order, *range(3, array.ndim))
        return moved[tuple(slice(None, None, -1 if flip else 1) for flip in self.flips)]

    def apply_to_grid(self, grid: Grid) -> Grid:
        new_to_old = np.zeros((4, 4))
        new_to_old[3, 3] = 1
        for new, (old, flip) in enumerate(zip(self.order, self.flips, strict=True)):
            new_to_old[old, new] = -1 if flip else 1
            new_to_old[old, 3] = grid.shape[old] - 1 if flip else 0
        return Grid(tuple(grid.shape[axis] for axis in self.order), grid.affine @ new_to_old)


def bounding_box(mask: Array, margin: int = 0) -> Box | None:
    """The smallest box around the non-zero values of an array, or None if there are none."""
    box = [slice(None)] * mask.ndim
    # The outermost axis in memory goes first: that pass is the fastest, and shrinks the others.
    for axis in np.argsort(np.abs(mask.strides))[::-1]:
        others = tuple(other for other in range(mask.ndim) if other != axis)
        # For integers, `any` is several times slower than `max`.
        found = np.max if mask.dtype.kind == "u" else np.any
        filled = np.flatnonzero(found(mask[tuple(box)], axis=others))
        if filled.size == 0:
            return None
        start, stop = int(filled[0]) - margin, int(filled[-1]) + 1 + margin
        box[axis] = slice(max(start, 0), min(stop, mask.shape[axis]))
    return tuple(box)


def joint_box(boxes: Iterable[Box | None]) -> Box | None:
    """The smallest box around all that are given, or None if there are none."""
    spans = zip(*filter(None, boxes), strict=True)
    box = tuple(slice(min(p.start for p in each), max(p.stop for p in each)) for each in spans)
    return box or None


def check_affine(affine: Array, name: str) -> None:
    """Raise unless `affine` places every voxel somewhere of its own."""
    if affine.shape != (4, 4) or not np.isfinite(affine).all():
        raise InputError(f"{name}: the affine must be a finite 4 x 4 matrix.")
    if np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(f"{name}: the affine is singular, as when a voxel size is 0.")


def _directions(affine: Array) -> Array:
    return affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
