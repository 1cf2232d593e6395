"""Moving a scan onto another grid in world space."""

from dataclasses import replace

import numpy as np
import scipy

from finevox.geometry import Array, Grid, Reorientation
from finevox.volume import Volume


def resample(volume: Volume, grid: Grid, *, fill: float = 0) -> Volume:
    """A scan interpolated linearly onto any other grid, through world coordinates."""
    turned = volume.reoriented(Reorientation.between(volume.affine, grid.affine))
    if turned.grid.matches(grid):
        return replace(turned, affine=grid.affine)
    new_to_old = np.linalg.solve(volume.affine, grid.affine)

    def interpolate(array: Array, order: int, mode: str) -> Array:
        return scipy.ndimage.affine_transform(  # type: ignore[call-overload]
            array, new_to_old, output_shape=grid.shape, output=np.float32, order=order, mode=mode
        )

    inside = interpolate(np.ones(volume.grid.shape, np.uint8), 0, "grid-constant") > 0
    channels = [
        np.where(inside, interpolate(channel, 1, "nearest"), np.float32(fill))
        for channel in volume.channel_arrays
    ]
    array = np.stack(channels, axis=3) if volume.array.ndim == 4 else channels[0]
    return replace(volume, array=array, affine=grid.affine)
