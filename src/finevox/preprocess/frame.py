"""The way from a scan's grid to a network's, and back."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from finevox.errors import InputError
from finevox.geometry import Array, Box, Grid, Reorientation
from finevox.modality import content_box
from finevox.preprocess.intensity import normalised_slabs
from finevox.preprocess.plan import Plan
from finevox.preprocess.resize import axis_weights, resize_classes, transform_axes
from finevox.volume import Volume

MAX_NETWORK_VOXELS = 1 << 30


@dataclass(frozen=True)
class Frame:
    """Crop `grid` to `box`, resize it to `shape`, then `turn` it to RAS.

    Turning comes last because it moves memory, and the resized array is the smaller one.
    """

    grid: Grid
    box: Box
    shape: tuple[int, ...]
    turn: Reorientation

    @classmethod
    def of(cls, scan: Volume, plan: Plan) -> "Frame":
        turn = Reorientation.to_ras(scan.affine)
        is_ct = plan.normalisation[0].window is not None
        box = content_box(scan, is_ct) if plan.crop else scan.grid.box
        spacing_mm = [plan.spacing_mm[axis] for axis in turn.inverse().order]
        shape = tuple(
            max(round((part.stop - part.start) * old / new), 1)
            for part, old, new in zip(box, scan.spacing_mm, spacing_mm, strict=True)
        )
        if np.prod(shape, dtype=float) > MAX_NETWORK_VOXELS:
            raise InputError(
                f"{scan.name}: its {scan.grid} would become {' x '.join(map(str, shape))} voxels "
                f"for this model, above the limit of {MAX_NETWORK_VOXELS:,}. Check its voxel size."
            )
        return cls(scan.grid, box, shape, turn)

    @property
    def box_shape(self) -> tuple[int, ...]:
        return tuple(part.stop - part.start for part in self.box)

    def image(self, scan: Volume, plan: Plan) -> Tensor:
        """The normalised scan (channels, X, Y, Z) on the network's grid."""
        x, y, z = (
            None if old == new else axis_weights(old, new)
            for old, new in zip(self.box_shape, self.shape, strict=True)
        )
        channels = []
        for array, rule in zip(scan.channel_arrays, plan.normalisation, strict=True):
            # Slab by slab, so that a large scan is never held as floats.
            slabs = normalised_slabs(array[self.box], rule)
            thinned = torch.cat([transform_axes((None, y, z), slab) for slab in slabs])
            channels.append(transform_axes((x, None, None), thinned))
        return _turned(torch.stack(channels), self.turn)

    def classes(self, classes: Array) -> Array:
        """A map of classes on the network's grid."""
        return np.ascontiguousarray(self.turn.apply(resize_classes(classes[self.box], self.shape)))

    def turned_back(self, values: Tensor) -> Tensor:
        """(channels, X, Y, Z) from the network's axes to the scan's, at the network's size."""
        return _turned(values, self.turn.inverse()).contiguous()


def _turned(values: Tensor, turn: Reorientation) -> Tensor:
    moved = values.permute(0, *(axis + 1 for axis in turn.order))
    return moved.flip([axis + 1 for axis in range(3) if turn.flips[axis]])
