"""The intensity half of a kernel: how voxels get a code, and how they read a grid of codes.

Images are (channels, ...) and grids are (channels, nodes, codes).
"""

from typing import Protocol

import torch
from torch import Tensor

from finevox.crf.gather import weighted_rows
from finevox.crf.lattice import Box, Lattice, gaussian_matrix

_MAX_BINS = 512


class Range(Protocol):
    size: int

    def codes(self, box: Box) -> Tensor:
        """The code of each voxel in a box of the image."""

    def bind(self, lattice: Lattice) -> Tensor:
        """Prepare to read grids at the lattice's voxels, and give those voxels' codes."""

    def mix(self, grid: Tensor) -> Tensor:
        """Whatever of the kernel can be applied between codes, before the spatial blur."""

    def read(self, grid: Tensor) -> Tensor:
        """The messages (channels, voxels)."""


class NoIntensity:
    """The spatial kernel of Eq. 10: all voxels share one code."""

    size = 1

    def __init__(self, device: torch.device) -> None:
        self.code = torch.zeros((), dtype=torch.int32, device=device)

    def codes(self, box: Box) -> Tensor:
        return self.code

    def bind(self, lattice: Lattice) -> Tensor:
        self.rows = lattice.first_node[:, None] + lattice.first_node.new_tensor(lattice.corners)
        self.weights = lattice.weights.T.contiguous()
        return self.code

    def mix(self, grid: Tensor) -> Tensor:
        return grid

    def read(self, grid: Tensor) -> Tensor:
        return _read_values(grid, self.rows, self.weights)


class Bins:
    """One channel, in bins half as wide as the kernel: a bilateral grid."""

    def __init__(self, image: Tensor, values: Tensor, sigma: float) -> None:
        self.image, self.values = image[0], values[0]
        low, high = value_range(image[0], values[0], sigma)
        width = max(sigma / 2, (high - low) / _MAX_BINS)
        self.low, self.width, self.size = low, width, int((high - low) / width) + 2
        centres = torch.arange(self.size).to(values)
        self.matrix = gaussian_matrix(centres, centres, max((sigma / width) ** 2 - 1 / 4, 0.25))

    def codes(self, box: Box) -> Tensor:
        return self._nearest(self.image[box])

    def bind(self, lattice: Lattice) -> Tensor:
        position = (self.values - self.low) / self.width
        below = position.int().clamp_(max=self.size - 2)
        share = position - below
        corners = [corner * self.size + above for corner in lattice.corners for above in (0, 1)]
        self.rows = (lattice.first_node * self.size + below)[:, None] + below.new_tensor(corners)
        weights = torch.stack([lattice.weights * (1 - share), lattice.weights * share], dim=1)
        self.weights = weights.flatten(0, 1).T.contiguous()
        return self._nearest(self.values)

    def mix(self, grid: Tensor) -> Tensor:
        return grid @ self.matrix

    def read(self, grid: Tensor) -> Tensor:
        return _read_values(grid, self.rows, self.weights)

    def _nearest(self, values: Tensor) -> Tensor:
        position = (values.float() - (self.low - self.width / 2)).mul_(1 / self.width)
        return position.clamp_(0, self.size - 1).int()


def value_range(channel: Tensor, values: Tensor, sigma: float) -> tuple[float, float]:
    """The part of a channel's range that lies within the kernel's reach of `values`."""
    (darkest, brightest), (low, high) = channel.aminmax(), values.aminmax()
    return max(float(darkest), float(low) - 6 * sigma), min(
        float(brightest), float(high) + 6 * sigma
    )


def _read_values(grid: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    return torch.stack([weighted_rows(each.reshape(-1, 1), rows, weights)[:, 0] for each in grid])
