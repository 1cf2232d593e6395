"""The intensity half of the bilateral kernel for several channels.

A dense grid over four channels would be nearly empty. So senders are clustered, and each
receiver weighs every cluster by the kernel itself, at its own exact intensities.
"""

import torch
from torch import Tensor

from finevox.crf.gather import weighted_rows
from finevox.crf.lattice import Box, Lattice
from finevox.crf.ranges import value_range

# In kernel widths. Voxels that share a bin in every channel are clustered as one.
_BIN_WIDTH = 0.35
_MAX_BINS = 64
_VALUES_PER_CHUNK = {"cpu": 1 << 19, "cuda": 1 << 26}


class Codebook:
    def __init__(
        self, image: Tensor, positions: Tensor, values: Tensor, sigma: float, size: int
    ) -> None:
        bins, centres, counts = _occupied_bins(image, values, sigma)
        own_bins = bins.flatten().index_select(0, positions)
        # Clusters should be small where receivers are, yet leave no sender far from all of them.
        own_share = torch.bincount(own_bins, minlength=len(counts)) / len(own_bins)
        importance = (own_share + 0.3 * counts / counts.sum()).sqrt()
        code_of_bin = _cluster(centres, importance, size)
        self.size = int(code_of_bin.max()) + 1
        self.all_codes = code_of_bin.int().index_select(0, bins.flatten()).view(bins.shape)
        self.own_codes = code_of_bin.int().index_select(0, own_bins)
        mean = _means(centres, counts, code_of_bin, self.size)
        scatter = (centres - mean[code_of_bin]).square().mean(dim=1, keepdim=True)
        # A cluster stands for a cloud of senders, so its kernel is wider and lower than theirs.
        variance = 1 + _means(scatter, counts, code_of_bin, self.size)
        constant = -0.5 * (
            mean.square().sum(1, keepdim=True) / variance + len(image) * variance.log()
        )
        self.terms = torch.cat([mean / variance, -0.5 / variance, constant], dim=1).T.to(values)
        own = (values - values.mean(dim=1, keepdim=True)).T / sigma
        self.features = torch.cat(
            [own, own.square().sum(1, keepdim=True), torch.ones_like(own[:, :1])], 1
        )
        # A receiver far from every cluster would underflow; a factor of its own cancels later.
        self.shift = -(self.features * self.terms.T[self.own_codes]).sum(dim=1, keepdim=True)

    def codes(self, box: Box) -> Tensor:
        return self.all_codes[box]

    def bind(self, lattice: Lattice) -> Tensor:
        self.rows = lattice.first_node[:, None] + lattice.first_node.new_tensor(lattice.corners)
        self.weights = lattice.weights.T.contiguous()
        return self.own_codes

    def mix(self, grid: Tensor) -> Tensor:
        return grid

    def read(self, grid: Tensor) -> Tensor:
        # The backward pass of each chunk fills a whole grid, so training takes one chunk.
        chunk = _VALUES_PER_CHUNK[grid.device.type] // self.size
        chunk = len(self.rows) if grid.requires_grad else chunk
        parts = []
        for features, shift, rows, weights in zip(
            *(each.split(chunk) for each in (self.features, self.shift, self.rows, self.weights)),
            strict=True,
        ):
            likeness = torch.addmm(shift, features, self.terms).clamp_(-40, 40).exp_()
            messages = [
                torch.linalg.vecdot(weighted_rows(each, rows, weights), likeness) for each in grid
            ]
            parts.append(torch.stack(messages))
        return torch.cat(parts, dim=1)


def _occupied_bins(image: Tensor, values: Tensor, sigma: float) -> tuple[Tensor, Tensor, Tensor]:
    """Each voxel's bin, and each bin's mean (in kernel widths, about the receivers') and count."""
    bins, size = torch.zeros(image[0].numel(), dtype=torch.int32, device=image.device), 1
    for channel, own in zip(image.flatten(1), values, strict=True):
        low, high = value_range(channel, own, sigma)
        width = max(_BIN_WIDTH * sigma, (high - low) / _MAX_BINS)
        steps = int((high - low) / width) + 1
        if size * steps > 1 << 22:
            bins, size = _renumbered(bins)
        index = (channel.float() - low).mul_(1 / width).clamp_(0, steps - 1).int()
        bins, size = index.add_(bins, alpha=steps), size * steps
    bins, size = _renumbered(bins)
    counts = torch.bincount(bins).float()
    sums = [torch.bincount(bins, channel.double()) for channel in image.flatten(1)]
    centres = (torch.stack(sums, dim=1) / counts[:, None] - values.mean(dim=1)) / sigma
    return bins.view(image.shape[1:]), centres.float(), counts


def _renumbered(bins: Tensor) -> tuple[Tensor, int]:
    numbers = (torch.bincount(bins) > 0).cumsum(0, dtype=torch.int32)
    return (numbers - 1).index_select(0, bins), int(numbers[-1])


def _cluster(points: Tensor, weights: Tensor, size: int) -> Tensor:
    """Each point's cluster, by weighted k-means from a fixed seed."""
    if len(points) <= size:
        return torch.arange(len(points), device=points.device)
    generator = torch.Generator(points.device).manual_seed(0)
    drawn = torch.multinomial(weights, min(24 * size, len(points)), generator=generator)
    sample, centres = points[drawn], points[drawn[:size]]
    for _ in range(6):
        nearest = _nearest(sample, centres).unique(return_inverse=True)[1]
        centres = _means(sample, torch.ones_like(sample[:, 0]), nearest, int(nearest.max()) + 1)
    return _nearest(points, centres).unique(return_inverse=True)[1]


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    offsets = centres.square().sum(dim=1)
    scores = (torch.addmm(offsets, part, centres.T, alpha=-2) for part in points.split(2048))
    return torch.cat([each.min(dim=1).indices for each in scores])


def _means(points: Tensor, weights: Tensor, groups: Tensor, size: int) -> Tensor:
    sums = points.new_zeros(size, points.shape[1]).index_add_(0, groups, points * weights[:, None])
    return sums / torch.bincount(groups, weights, size)[:, None]
