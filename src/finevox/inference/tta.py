"""Test-time augmentation as in the second paper: flip, rotate, crop, scale and noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from finevox.geometry import Array


@dataclass(frozen=True)
class View:
    """One changed look at an image (channels, X, Y, Z).

    Attributes:
        warp: 3 x 3, from the view's voxels to the image's, about their centres.
        crop: Voxels cut from the start of each axis.
    """

    flips: tuple[int, ...] = ()
    warp: Array | None = None
    crop: tuple[int, ...] = (0, 0, 0)
    noise: float = 0.0

    def apply(self, image: Tensor) -> Tensor:
        image = image[:, *(slice(start, None) for start in self.crop)]
        if self.warp is not None:
            darkest = image.amin(dim=(1, 2, 3), keepdim=True)
            image = _warped(image - darkest, self.warp) + darkest
        if self.noise:
            noise = torch.randn(image.shape, generator=torch.Generator().manual_seed(0))
            image = image + self.noise * noise.to(image)
        return image.flip([axis + 1 for axis in self.flips])

    def undo(self, values: Tensor) -> Tensor:
        """`values` back on the image's grid, and 0 where the view saw nothing."""
        values = values.flip([axis + 1 for axis in self.flips])
        if self.warp is not None:
            values = _warped(values, np.linalg.inv(self.warp))
        return functional.pad(values, [pad for start in self.crop[::-1] for pad in (start, 0)])


def standard_views(
    shape: Sequence[int], spacing_mm: Sequence[float], mirror_axes: Sequence[int]
) -> list[View]:
    """The plain view and the five transforms. Only axes that training mirrored are flipped."""
    from scipy.spatial.transform import Rotation

    spacing = np.array(spacing_mm)
    axis = np.eye(3)[np.argmax(spacing * (1, 1, 1.2))]
    turns = [Rotation.from_rotvec(axis * angle, degrees=True).as_matrix() for angle in (-8, 8)]
    return [
        View(),
        *(View(flips=(axis,)) for axis in mirror_axes),
        *(View(warp=turn * spacing / spacing[:, None]) for turn in turns),
        *(View(warp=np.eye(3) * zoom) for zoom in (1 / 1.08, 1.08)),
        # An odd offset meets the network's pooling in another phase.
        View(crop=tuple(min(3, length // 16) for length in shape)),
        View(noise=0.05),
    ]


def average_views(
    predict: Callable[[Tensor], Tensor], image: Tensor, views: Sequence[View]
) -> Tensor:
    """The mean of `predict` over views, each counted where it saw the image."""
    total: Tensor | int = 0
    seen: Tensor | int = 0
    for view in views:
        values = predict(view.apply(image))
        total, seen = view.undo(values) + total, view.undo(torch.ones_like(values[:1])) + seen
    return torch.div(total, seen)


def _warped(values: Tensor, warp: Array) -> Tensor:
    shape = np.array(values.shape[1:])
    # affine_grid wants (z, y, x) between -1 and 1.
    matrix = (warp * shape / shape[:, None])[::-1, ::-1]
    theta = torch.tensor(np.pad(matrix, ((0, 0), (0, 1))))[None].to(values)
    grid = functional.affine_grid(theta, [1, *values.shape], align_corners=False)
    return functional.grid_sample(values[None], grid, align_corners=False)[0]
