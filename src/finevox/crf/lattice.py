"""The spatial half of a Gaussian kernel, on a grid coarser than the voxels.

Voxels are summed into cells, one dense matrix for each axis carries every cell to every node,
and voxels read the nodes around them linearly. The matrices are narrowed by the variance that
the cells and the interpolation add.
"""

from collections.abc import Sequence
from math import ceil, prod

import torch
from torch import Tensor

Box = tuple[slice, ...]

# Interpolation errs in the second order, so nodes may lie this far apart, in kernel widths.
_NODE_STEP = 0.75
# Five kernel widths away, a sender's weight is four millionths.
_NEGLIGIBLE = 4e-6


def gaussian_matrix(nodes: Tensor, cells: Tensor, variance: float) -> Tensor:
    """(nodes, cells). Weights too small to register are made 0, as denormal floats are slow."""
    exponent = -0.5 * (nodes[:, None] - cells) ** 2 / variance
    return torch.where(exponent > -20, exponent.exp(), 0)


class Lattice:
    """Cells over a volume, and nodes around some of its voxels.

    Args:
        voxels: (3, N) coordinates of the voxels that receive messages.
        sigma: The kernel's width along each axis, in voxels.
        codes: The length of the intensity axis that grids will have.

    Attributes:
        near: The cells that hold those voxels.
        cells: Each voxel's flat index among the `near` cells.
        first_node: Each voxel's flat index of the node below it.
        ramps: For each axis that is interpolated, the nodes' stride and each voxel's share.
    """

    def __init__(
        self, shape: Sequence[int], voxels: Tensor, sigma: Sequence[float], codes: int, like: Tensor
    ) -> None:
        low, high = voxels.amin(dim=1).tolist(), voxels.amax(dim=1).tolist()
        spans = [stop - start + 1 for start, stop in zip(low, high, strict=True)]
        self.cell = _cell_sizes(spans, sigma, codes, voxels.shape[1])
        steps = _node_steps(spans, sigma, self.cell, codes, voxels.shape[1])
        self.near = tuple(
            slice(a // c, b // c + 1) for a, b, c in zip(low, high, self.cell, strict=True)
        )
        counts = [
            n if step == 1 else (n - 1) // step + 2 for n, step in zip(spans, steps, strict=True)
        ]
        self.cells, self.first_node = torch.zeros_like(voxels[0]), torch.zeros_like(voxels[0])
        self.matrices: list[Tensor] = []
        self.ramps: list[tuple[int, Tensor]] = []
        for axis, (cell, step, own) in enumerate(zip(self.cell, steps, voxels, strict=True)):
            nodes = low[axis] + step * torch.arange(counts[axis]).to(like)
            edges = (cell * torch.arange(ceil(shape[axis] / cell) + 1)).clamp(max=shape[axis])
            centres = (edges[:-1] + edges[1:] - 1).to(like) / 2
            variance = sigma[axis] ** 2 - (cell**2 - 1) / 12 - (step**2 - 1) / 6
            self.matrices.append(gaussian_matrix(nodes, centres, variance))
            # Look-ups along the axis, as integer division does not vectorise.
            along = torch.arange(shape[axis]).to(voxels)
            offset, stride = along - low[axis], prod(counts[axis + 1 :])
            cell_of = (along // cell - self.near[axis].start) * prod(self.near_shape[axis + 1 :])
            self.cells += cell_of.index_select(0, own)
            self.first_node += (offset // step * stride).index_select(0, own)
            if step > 1:
                self.ramps.append((stride, ((offset % step).to(like) / step).index_select(0, own)))

    @property
    def near_shape(self) -> tuple[int, ...]:
        return tuple(part.stop - part.start for part in self.near)

    def reached(self) -> Box:
        """The cells whose weight at some node is not negligible."""
        spans = [(matrix.amax(dim=0) > _NEGLIGIBLE).nonzero()[:, 0] for matrix in self.matrices]
        return tuple(slice(int(span[0]), int(span[-1]) + 1) for span in spans)

    def blur(self, grid: Tensor, cells: Box, axes: Sequence[int]) -> Tensor:
        """Carry a grid (channels, X, Y, Z, codes) from `cells` to the nodes, along `axes`."""
        # Axes that shrink go first, which leaves the others less to do.
        for axis in sorted(axes, key=lambda axis: len(self.matrices[axis]) / grid.shape[axis + 1]):
            matrix = self.matrices[axis][:, cells[axis]]
            before, after = grid.shape[: axis + 1], grid.shape[axis + 2 :]
            if prod(after) == 1:
                grid = grid.reshape(prod(before), -1) @ matrix.T
            else:
                grid = grid.reshape(prod(before), -1, prod(after))
                grid = matrix.expand(len(grid), -1, -1).bmm(grid)
            grid = grid.view(*before, len(matrix), *after)
        return grid


def _in_voxels(sigma: Sequence[float], widths: float) -> list[int]:
    return [max(int(each * widths + 0.25), 1) for each in sigma]


def _values(spans: Sequence[int], steps: Sequence[int], codes: int) -> float:
    return codes * prod(span / step + 1 for span, step in zip(spans, steps, strict=True))


def _cell_sizes(spans: Sequence[int], sigma: Sequence[float], codes: int, voxels: int) -> list[int]:
    """The finest cells whose grid is small, or not much more work than the voxels themselves."""
    limits = {
        0.33: max(1 << 19, 1024 * codes),
        0.5: max(1 << 22, 2 * voxels),
        0.75: max(1 << 22, 6 * voxels),
        1.0: 1 << 25,
    }
    for widths, limit in limits.items():
        # Without intensities a cell's voxels are alike, and its centre stands for them well.
        if (codes > 1 or widths >= _NODE_STEP) and _values(
            spans, _in_voxels(sigma, widths), codes
        ) < limit:
            return _in_voxels(sigma, widths)
    return _in_voxels(sigma, 1.4)


def _node_steps(
    spans: Sequence[int], sigma: Sequence[float], cell: Sequence[int], codes: int, voxels: int
) -> list[int]:
    """A node at each voxel spares an axis its interpolation, and pays where voxels are dense."""
    steps = list(map(max, cell, _in_voxels(sigma, _NODE_STEP)))
    for axis in range(3):
        finer = [1 if other == axis else step for other, step in enumerate(steps)]
        if _values(spans, finer, codes) <= min(3 * voxels, 1 << 23):
            steps = finer
    return steps


def flat_positions(voxels: Tensor, shape: Sequence[int]) -> Tensor:
    return voxels[0].long().mul_(shape[1]).add_(voxels[1]).mul_(shape[2]).add_(voxels[2])
