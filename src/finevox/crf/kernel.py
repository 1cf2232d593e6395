"""One Gaussian kernel of Eq. 10, as a filter from all voxels of a volume to chosen ones."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from finevox.crf.lattice import Lattice
from finevox.crf.ranges import Range

_MAX_GRID_VALUES = 1 << 24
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
        self.lattice = Lattice(shape, voxels, sigma, codes.size, like, _MAX_GRID_VALUES)
        self.slots = self.lattice.cells * codes.size + codes.bind(self.lattice)
        self.grid_shape = (*self.lattice.near_shape, codes.size)
        self.channels_at_once = max(2 * _MAX_GRID_VALUES // prod(self.grid_shape), 1)

    def __call__(self, values: Tensor, settled: Tensor | None = None) -> Tensor:
        """Filter `values` (channels, N) of the chosen voxels, on top of a grid from `settled`."""
        parts = []
        for first in range(0, len(values), self.channels_at_once):
            part = slice(first, first + self.channels_at_once)
            blank = values.new_zeros(prod(self.grid_shape))
            grid = torch.stack([blank.index_add(0, self.slots, each) for each in values[part]])
            grid = self.range.mix(grid.view(-1, *self.grid_shape))
            grid = self.lattice.blur(grid, tuple(self.lattice.near), axes=(2, 1, 0))
            if settled is not None:
                grid += settled[part]
            parts.append(self.range.read(grid.flatten(1, 3)))
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def settled(self, labels: Tensor, table: Tensor) -> Tensor:
        """The grid that all voxels send, where one of label l has the values `table[:, l]`."""
        lattice, codes = self.lattice, self.range.size
        cells = lattice.reached()
        box = [
            slice(part.start * cell, min(part.stop * cell, length))
            for part, cell, length in zip(cells, lattice.cell, self.shape, strict=True)
        ]
        x, y, z = (
            torch.arange(part.stop - part.start, dtype=torch.int32, device=labels.device) // cell
            for part, cell in zip(box, lattice.cell, strict=True)
        )
        ny, nz = int(y[-1]) + 1, int(z[-1]) + 1
        plane, plane_size = (y[:, None] * nz + z) * codes, ny * nz * codes
        per_layer = max(plane.numel() * lattice.cell[0], plane_size * table.shape[1] // 4)
        layers = max(_VOXELS_PER_SLAB[labels.device.type] // per_layer, 1)
        slabs = []
        for first in range(0, len(x), layers * lattice.cell[0]):
            along = x[: min(layers * lattice.cell[0], len(x) - first)]
            start = box[0].start + first
            slab = (slice(start, start + len(along)), box[1], box[2])
            size = (int(along[-1]) + 1) * plane_size
            slots = (along[:, None, None] * plane_size + plane).add_(self.range.codes(slab))
            slots.add_(labels[slab], alpha=size)
            counts = torch.bincount(slots.flatten(), minlength=table.shape[1] * size)
            grid = (table @ counts.view(-1, size).to(table)).view(len(table), -1, ny, nz, codes)
            slabs.append(lattice.blur(self.range.mix(grid), cells, axes=(1, 2)))
        grid = torch.cat(slabs, dim=1)
        slabs.clear()
        return lattice.blur(grid, cells, axes=(0,))
