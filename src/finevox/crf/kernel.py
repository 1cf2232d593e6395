"""One Gaussian kernel of Eq. 10, as a filter from all voxels of a volume to chosen ones."""

from collections.abc import Sequence
from math import ceil, prod

import torch
from torch import Tensor

from finevox.crf.lattice import Box, Lattice
from finevox.crf.ranges import Range

_MAX_GRID_VALUES = 1 << 25
_VOXELS_PER_SLAB = {"cpu": 1 << 20, "cuda": 1 << 26}


class Kernel:
    """Sums of the kernel times a value, over senders, at each of `voxels` (3, N)."""

    def __init__(
        self,
        shape: Sequence[int],
        voxels: Tensor,
        sigma: Sequence[float],
        codes: Range,
        like: Tensor,
    ) -> None:
        self.shape, self.range = shape, codes
        self.lattice = Lattice(shape, voxels, sigma, codes.size, like)
        self.slots = self.lattice.cells.long().mul_(codes.size).add_(codes.bind(self.lattice))
        self.grid_shape = (*self.lattice.near_shape, codes.size)
        self.channels_at_once = max(_MAX_GRID_VALUES // prod(self.grid_shape), 1)

    def __call__(self, values: Tensor, settled: Tensor | None = None) -> Tensor:
        """Filter `values` (channels, N) of the chosen voxels, on top of a grid from `settled`."""
        parts = []
        for first in range(0, len(values), self.channels_at_once):
            part = slice(first, first + self.channels_at_once)
            grid = values.new_zeros(len(values[part]), prod(self.grid_shape))
            grid.scatter_add_(1, self.slots.expand(len(grid), -1), values[part])
            grid = self.range.mix(grid.view(-1, *self.grid_shape))
            grid = self.lattice.blur(grid, self.lattice.near, axes=(0, 1, 2))
            if settled is not None:
                grid += settled[part]
            parts.append(self.range.read(grid.flatten(1, 3)))
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def settled(self, labels: Tensor, labelled: Box, membership: Tensor) -> Tensor:
        """The grid that all voxels send: a channel of ones, then one for each structure.

        `labelled` is a box around all labels but the background.
        """
        reached = self.lattice.reached()
        around = tuple(
            slice(max(part.start // cell, limit.start), min(ceil(part.stop / cell), limit.stop))
            for part, cell, limit in zip(labelled, self.lattice.cell, reached, strict=True)
        )
        ones = self._sent_from(reached, None, membership.new_ones(1, 1))
        if any(part.start >= part.stop for part in around):
            return torch.cat([ones, ones.new_zeros(membership.shape[1], *ones.shape[1:])])
        return torch.cat([ones, self._sent_from(around, labels, membership.T)])

    def _sent_from(self, cells: Box, labels: Tensor | None, table: Tensor) -> Tensor:
        """Count voxels by label, cell and code, slab by slab. Label l sends `table[:, l]`."""
        lattice, codes = self.lattice, self.range.size
        box = [
            slice(part.start * cell, min(part.stop * cell, length))
            for part, cell, length in zip(cells, lattice.cell, self.shape, strict=True)
        ]
        x, y, z = (
            torch.arange(part.stop - part.start, dtype=torch.int32, device=table.device) // cell
            for part, cell in zip(box, lattice.cell, strict=True)
        )
        ny, nz = int(y[-1]) + 1, int(z[-1]) + 1
        plane, plane_size = (y[:, None] * nz + z) * codes, ny * nz * codes
        per_layer = max(plane.numel() * lattice.cell[0], plane_size * table.shape[1])
        thickness = max(_VOXELS_PER_SLAB[table.device.type] // per_layer, 1) * lattice.cell[0]
        slabs = []
        for first in range(0, len(x), thickness):
            along = x[: min(thickness, len(x) - first)]
            start = box[0].start + first
            slab = (slice(start, start + len(along)), box[1], box[2])
            size = (int(along[-1]) + 1) * plane_size
            slots = (along[:, None, None] * plane_size + plane).add_(self.range.codes(slab))
            if labels is not None:
                slots.add_(labels[slab], alpha=size)
            counts = torch.bincount(slots.flatten(), minlength=table.shape[1] * size)
            grid = counts.view(-1, size).to(table)
            grid = (grid if labels is None else table @ grid).view(len(table), -1, ny, nz, codes)
            slabs.append(lattice.blur(grid, cells, axes=(1, 2)))
        return self.range.mix(lattice.blur(torch.cat(slabs, dim=1), cells, axes=(0,)))
