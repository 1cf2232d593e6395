"""`Volume`: voxels, their place in the world, and what is known about them."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from finevox.errors import InputError
from finevox.geometry import Array, Grid, Reorientation, check_affine
from finevox.labels import label_counts, label_dtype, label_values
from finevox.targets import Target, targets_of_labels, with_unnamed

Colour = tuple[int, int, int]
_MAX_UNNAMED_LABELS = 128


@dataclass(frozen=True)
class Source:
    """Where a volume, or the scan behind a mask, was read from.

    `header` belongs to the format's own reader and writer. It may hold patient identifiers.
    `files` are any others that were read, which must not be overwritten either.
    """

    path: Path
    format: str
    header: object = field(default=None, repr=False)
    files: tuple[Path, ...] = field(default=(), repr=False)


@dataclass(frozen=True, eq=False, repr=False)
class Volume:
    """A scan, a mask or a set of probabilities.

    Attributes:
        array: (X, Y, Z), or (X, Y, Z, channels), in real units such as HU.
        affine: 4 x 4, from voxel indices to voxel centres in RAS millimetres.
        modality: "CT", "MR" or another DICOM modality, where known.
        channel_names: One name for each channel, where known.
        label_names: For a mask, the name of each label value, where known.
        label_colours: Likewise red, green and blue, from 0 to 255.
        targets: For a mask, its structures; by default one for each label name.
        source: The file or series that it came from.
    """

    array: Array
    affine: Array
    _: KW_ONLY
    modality: str | None = None
    channel_names: tuple[str, ...] = ()
    label_names: Mapping[int, str] = field(default_factory=dict)
    label_colours: Mapping[int, Colour] = field(default_factory=dict)
    targets: tuple[Target, ...] = ()
    source: Source | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "array", np.asarray(self.array))
        object.__setattr__(self, "affine", np.array(self.affine, dtype=np.float64))
        object.__setattr__(self, "targets", self.targets or targets_of_labels(self.label_names))
        if self.array.ndim not in (3, 4) or self.array.size == 0:
            raise InputError(f"{self.name}: has shape {self.array.shape}, expected a 3D volume.")
        if self.array.dtype.kind not in "biuf":
            raise InputError(f"{self.name}: has {self.array.dtype} voxels, expected real numbers.")
        if self.channel_names and len(self.channel_names) != self.channels:
            raise InputError(
                f"{self.name}: has {self.channels} channels but {len(self.channel_names)} names."
            )
        check_affine(self.affine, self.name)

    def __repr__(self) -> str:
        channels = f", {self.channels} channels" if self.array.ndim == 4 else ""
        return f"Volume({self.grid}{channels}, {self.array.dtype})"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype, copy=copy)

    def _repr_png_(self) -> bytes:
        """What a notebook shows."""
        from finevox.reports.pictures import preview

        return preview(self)

    @property
    def name(self) -> str:
        """What messages call this volume."""
        return str(self.source.path) if self.source else "The volume"

    @property
    def paths(self) -> tuple[Path, ...]:
        """All that was read for it, and must not be overwritten."""
        return (self.source.path, *self.source.files) if self.source else ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def grid(self) -> Grid:
        return Grid(self.array.shape[:3], self.affine)

    @property
    def spacing_mm(self) -> tuple[float, ...]:
        return self.grid.spacing_mm

    @property
    def channels(self) -> int:
        return self.array.shape[3] if self.array.ndim == 4 else 1

    @property
    def channel_arrays(self) -> list[Array]:
        """One (X, Y, Z) view for each channel."""
        return [self.array] if self.array.ndim == 3 else list(np.moveaxis(self.array, 3, 0))

    @property
    def looks_like_mask(self) -> bool:
        """Whether it names structures, or has only a few values."""
        if self.channels > 1 or self.array.dtype.kind == "f" or self.modality:
            return False
        values = [] if self.targets else label_values(self.array[::2, ::2, ::2])
        return len(values) <= _MAX_UNNAMED_LABELS

    def volumes_ml(self) -> dict[str, float]:
        """For a mask, the millilitres of each of its structures."""
        counts = label_counts(self.array)
        return {
            target.name: sum(counts[value] for value in target.values) * self.grid.voxel_mm3 / 1000
            for target in with_unnamed(self.targets, counts)
        }

    def reoriented(self, change: Reorientation) -> "Volume":
        """The same voxels at the same places, on other axes."""
        affine = change.apply_to_grid(self.grid).affine
        return replace(self, array=change.apply(self.array), affine=affine)

    def in_memory_order(self) -> "Volume":
        """The same volume, on the axes along which its array is walked fastest."""
        return self.reoriented(Reorientation.to_memory_order(self.array))

    def aligned_to(self, other: "Volume") -> "Volume":
        """This volume in the axis order of `other`, whose voxels it must share."""
        turned = self.reoriented(Reorientation.between(self.affine, other.affine))
        if not turned.grid.matches(other.grid):
            advice = "Check that the two belong together, and export both on one grid."
            if turned.grid.margins_in(other.grid):
                advice = "It is a part of that grid, which `convert --reference` can fill out."
            raise InputError(
                f"{self.name}: does not lie on the grid of {other.name}. It has {turned.grid}, "
                f"expected {other.grid}, and the corners are up to "
                f"{turned.grid.offset_mm(other.grid):.1f} mm apart. {advice}"
            )
        return replace(turned, affine=other.affine)

    def padded_to(self, other: "Volume") -> "Volume":
        """This mask, if it covers a part of the grid of `other`, filled out with background."""
        turned = self.reoriented(Reorientation.between(self.affine, other.affine))
        if not (margins := turned.grid.margins_in(other.grid)):
            return self
        return replace(turned, array=np.pad(turned.array, margins), affine=other.affine)

    def as_mask(self) -> "Volume":
        """This volume with integer voxels; raises if it is no label map."""
        if self.channels > 1:
            raise InputError(f"{self.name}: has {self.channels} channels, expected one label map.")
        array = self.channel_arrays[0]
        if array.dtype.kind == "b":
            array = array.view(np.uint8)
        elif array.dtype.kind == "f":
            rounded = np.rint(self.require_finite().channel_arrays[0])
            # Labels saved with a scale factor come back a little off their integers.
            if np.abs(array - rounded).max() > 0.01:
                raise InputError(f"{self.name}: has fractional values, expected integer labels.")
            array = rounded.astype(label_dtype(int(rounded.min()), int(rounded.max())))
        return replace(self, array=array)

    def require_finite(self) -> "Volume":
        """This volume; raises if any voxel is NaN or infinite."""
        if self.array.dtype.kind == "f" and not (finite := np.isfinite(self.array)).all():
            raise InputError(
                f"{self.name}: {finite.size - np.count_nonzero(finite):,} voxels are NaN or "
                "infinite. Replace them with the background's value."
            )
        return self
