"""The intensity half of a kernel: how voxels get a code, and how they read a grid of codes.

Images are (channels, ...) and grids are (channels, nodes, codes).
"""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from finevox.crf.lattice import Box, Lattice, gaussian_matrix

_MAX_BINS = 512
_VOXELS_PER_CHUNK = {"cpu": 1 << 17, "cuda": 1 << 26}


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
        self.lattice = lattice
        return self.code

    def mix(self, grid: Tensor) -> Tensor:
        return grid

    def read(self, grid: Tensor) -> Tensor:
        return interpolate(grid.flatten(1), self.lattice.first_node, self.lattice.ramps)


class Bins:
    """One channel, in bins half as wide as the kernel: a bilateral grid."""

    def __init__(self, image: Tensor, values: Tensor, sigma: float) -> None:
        self.image, self.values = image[0], values[0]
        low, high = value_range(image[0], values[0], sigma)
        width = max(sigma / 2, (high - low) / _MAX_BINS)
        self.low, self.width, self.size = low, width, int((high - low) / width) + 2
        self.own_codes, nodes = self._nearest(self.values), torch.arange(self.size).to(values)
        # Whole grey levels do not fill a bin evenly, so it stands for its members' mean.
        sample = slice(None, None, len(self.values) // 100_000 + 1)
        sums = nodes.index_add(0, self.own_codes[sample], (self.values[sample] - low) / width)
        centres = sums / (1 + torch.bincount(self.own_codes[sample], minlength=self.size))
        self.matrix = gaussian_matrix(centres, nodes, max((sigma / width) ** 2 - 1 / 4, 0.25))

    def codes(self, box: Box) -> Tensor:
        return self._nearest(self.image[box])

    def bind(self, lattice: Lattice) -> Tensor:
        position = (self.values - self.low) / self.width
        below = position.int().clamp_(max=self.size - 2)
        self.ramps = [(stride * self.size, share) for stride, share in lattice.ramps]
        self.ramps.append((1, position.sub_(below)))
        self.first = below.add_(lattice.first_node, alpha=self.size)
        return self.own_codes

    def mix(self, grid: Tensor) -> Tensor:
        return grid @ self.matrix

    def read(self, grid: Tensor) -> Tensor:
        return interpolate(grid.flatten(1), self.first, self.ramps)

    def _nearest(self, values: Tensor) -> Tensor:
        position = (values.float() - (self.low - self.width / 2)).mul_(1 / self.width)
        return position.clamp_(0, self.size - 1).int()


def value_range(channel: Tensor, values: Tensor, sigma: float) -> tuple[float, float]:
    """The part of a channel's range that lies within the kernel's reach of `values`."""
    (darkest, brightest), (low, high) = channel.aminmax(), values.aminmax()
    return max(float(darkest), float(low) - 6 * sigma), min(
        float(brightest), float(high) + 6 * sigma
    )


def interpolate(table: Tensor, first: Tensor, ramps: Sequence[tuple[int, Tensor]]) -> Tensor:
    """Read (channels, nodes) at `first`, and linearly one stride on for each ramp."""

    # Chunks stay in the cache, but each one's backward pass would fill a whole table.
    chunk = len(first) if table.requires_grad else _VOXELS_PER_CHUNK[table.device.type]
    parts = [slice(start, start + chunk) for start in range(0, len(first), chunk)]
    blended = []
    for part in parts:
        shares = [(stride, share[part]) for stride, share in ramps]
        blended.append(_blend(table, first[part].long().expand(len(table), -1), shares, 0))
    return torch.cat(blended, dim=1)


def _blend(
    table: Tensor, index: Tensor, ramps: Sequence[tuple[int, Tensor]], offset: int
) -> Tensor:
    # As a closure this would refer to itself, and hold each table until the collector ran.
    if not ramps:
        return table[:, offset:].gather(1, index)
    (stride, share), *rest = ramps
    below, above = (_blend(table, index, rest, offset + step) for step in (0, stride))
    return torch.lerp(below, above, share)
