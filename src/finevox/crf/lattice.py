"""The spatial half of a Gaussian kernel, on a grid coarser than the voxels.

Voxels are summed into cells, one dense matrix for each axis carries every cell to every node,
and voxels read the nodes around them linearly. The matrices are narrowed by the variance that
the cells and the interpolation add.
"""

from collections.abc import Sequence
from itertools import product
from math import ceil, prod

import torch
from torch import Tensor

Box = tuple[slice, ...]


def gaussian_matrix(nodes: Tensor, cells: Tensor, variance: float) -> Tensor:
    """(nodes, cells). Weights too small to register are made 0, as denormal floats are slow."""
    exponent = -0.5 * (nodes[:, None] - cells) ** 2 / variance
    return torch.where(exponent > -20, exponent.exp(), 0)


class Lattice:
    """Cells and nodes over a volume. The nodes, and `near` cells, span only the given voxels.

    Args:
        voxels: (3, N) coordinates of the voxels that send and receive messages.
        sigma: The kernel's width along each axis, in voxels.
        codes: The length of the intensity axis that grids will have.
    """

    def __init__(
        self,
        shape: Sequence[int],
        voxels: Tensor,
        sigma: Sequence[float],
        codes: int,
        like: Tensor,
        max_values: int,
    ) -> None:
        low, high = voxels.amin(dim=1).tolist(), voxels.amax(dim=1).tolist()
        spans = [stop - start + 1 for start, stop in zip(low, high, strict=True)]
        for fineness in (0.5, 0.7, 1.0, 1.4):
            self.cell = [max(int(width * fineness + 0.25), 1) for width in sigma]
            if codes * prod(n / c + 1 for n, c in zip(spans, self.cell, strict=True)) < max_values:
                break
        steps = self._node_steps(spans, codes, voxels.shape[1])
        self.near: list[slice] = []
        self.matrices: list[Tensor] = []
        self.cells = torch.zeros_like(voxels[0])
        first_node = torch.zeros_like(voxels[0])
        weights = like.new_ones(1, voxels.shape[1])
        for axis, (cell, step) in enumerate(zip(self.cell, steps, strict=True)):
            near = slice(low[axis] // cell, high[axis] // cell + 1)
            count = spans[axis] if step == 1 else (spans[axis] - 1) // step + 2
            nodes = low[axis] + step * torch.arange(count).to(like)
            edges = (cell * torch.arange(ceil(shape[axis] / cell) + 1)).clamp(max=shape[axis])
            centres = (edges[:-1] + edges[1:] - 1).to(like) / 2
            variance = sigma[axis] ** 2 - (cell**2 - 1) / 12 - (step**2 - 1) / 6
            self.matrices.append(gaussian_matrix(nodes, centres, variance))
            self.near.append(near)
            # Look-ups along the axis, as integer division does not vectorise.
            along = torch.arange(shape[axis], device=voxels.device, dtype=voxels.dtype)
            offset = along - low[axis]
            self.cells *= near.stop - near.start
            self.cells += (along // cell - near.start).index_select(0, voxels[axis])
            first_node = first_node * count + (offset // step).index_select(0, voxels[axis])
            if step > 1:
                share = ((offset % step).to(like) / step).index_select(0, voxels[axis])
                weights = torch.stack([weights * (1 - share), weights * share], 1).flatten(0, 1)
        _, ny, nz = (len(matrix) for matrix in self.matrices)
        corners = product(*((0, 1) if step > 1 else (0,) for step in steps))
        self.first_node, self.weights = first_node, weights
        self.corners = [(x * ny + y) * nz + z for x, y, z in corners]

    def _node_steps(self, spans: Sequence[int], codes: int, voxels: int) -> list[int]:
        """A node at each voxel spares an axis its interpolation, and pays if voxels are dense."""
        steps = list(self.cell)
        for axis in range(3):
            finer = [1 if other == axis else step for other, step in enumerate(steps)]
            nodes = prod(span / step for span, step in zip(spans, finer, strict=True))
            if codes * nodes <= min(6 * voxels, 1 << 23):
                steps = finer
        return steps

    @property
    def near_shape(self) -> tuple[int, ...]:
        return tuple(part.stop - part.start for part in self.near)

    def reached(self) -> Box:
        """The cells whose weight at some node is not 0."""
        spans = [matrix.any(dim=0).nonzero()[:, 0] for matrix in self.matrices]
        return tuple(slice(int(span[0]), int(span[-1]) + 1) for span in spans)

    def blur(self, grid: Tensor, cells: Box, axes: Sequence[int] = (0, 1, 2)) -> Tensor:
        """Carry a grid (channels, X, Y, Z, codes) from `cells` to the nodes."""
        for axis in axes:
            matrix = self.matrices[axis][:, cells[axis]]
            before, after = grid.shape[: axis + 1], grid.shape[axis + 2 :]
            if prod(after) == 1:
                grid = grid.reshape(prod(before), -1) @ matrix.T
            else:
                grid = matrix.expand(prod(before), -1, -1).bmm(
                    grid.reshape(prod(before), -1, prod(after))
                )
            grid = grid.view(*before, len(matrix), *after)
        return grid
