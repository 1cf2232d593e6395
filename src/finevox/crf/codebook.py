"""The intensity half of the bilateral kernel for several channels.

A dense grid over four channels would be nearly empty. So senders are clustered, and each
receiver weighs every cluster by the kernel itself, at its own exact intensities.
"""

import torch
from torch import Tensor

from finevox.crf.lattice import Box, Lattice
from finevox.crf.ranges import value_range

# By default, as many clusters as make this many pairs with the voxels, within these limits.
_PAIRS, _SIZES = 1 << 26, (768, 6144)
# In kernel widths. Voxels that share a bin in every channel are clustered as one.
_BIN_WIDTH = 0.35
_MAX_BINS = 128
_MAX_KEPT_VALUES = 80 << 20
_VALUES_PER_CHUNK = {"cpu": 1 << 20, "cuda": 1 << 26}


class Codebook:
    def __init__(
        self, image: Tensor, positions: Tensor, values: Tensor, sigma: float, size: int | None
    ) -> None:
        size = size or min(max(_PAIRS // image[0].numel(), _SIZES[0]), _SIZES[1])
        starts, lengths = _runs(image)
        senders = torch.stack([channel.index_select(0, starts) for channel in image.flatten(1)])
        bins, centres, counts = _occupied_bins(senders, lengths, values, sigma, size)
        own_bins = bins.index_select(0, torch.searchsorted(starts, positions, right=True) - 1)
        # Clusters should be small where receivers are, yet leave no sender far from all of them.
        own_share = torch.bincount(own_bins, minlength=len(counts)) / len(own_bins)
        importance = (own_share + 0.3 * counts / counts.sum()).sqrt()
        code_of_bin = _cluster(centres, importance, size)
        self.size = int(code_of_bin.max()) + 1
        self.all_codes = (
            code_of_bin.short()
            .index_select(0, bins)
            .repeat_interleave(lengths)
            .view(image.shape[1:])
        )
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
        shift = -(self.features * self.terms.T[self.own_codes]).sum(dim=1, keepdim=True)
        self.features = torch.cat([self.features, shift], dim=1)
        self.terms = torch.cat([self.terms, torch.ones_like(self.terms[:1])])

        self.kept: dict[tuple[int, int], Tensor] = {}

    def codes(self, box: Box) -> Tensor:
        return self.all_codes[box]

    def bind(self, lattice: Lattice) -> Tensor:
        """Receivers between the same nodes go in groups of one length, to be read as matrices."""
        first, order = lattice.first_node.sort()
        nodes, counts = first.unique_consecutive(return_counts=True)
        length = min(max(len(first) // len(nodes) // 4, 1), 64)
        groups = (counts + length - 1) // length
        padding = groups * length - counts
        places = torch.arange(len(first), device=first.device) + (
            padding.cumsum(0) - padding
        ).repeat_interleave(counts)
        self.places = torch.empty_like(places).scatter_(0, order, places)
        self.members = (
            order.new_zeros(int(groups.sum()) * length).scatter_(0, places, order).view(-1, length)
        )
        self.rows = nodes.repeat_interleave(groups)[:, None]
        self.weights = self.features.new_ones(*self.members.shape, 1)
        for stride, share in lattice.ramps:
            self.rows = torch.cat([self.rows, self.rows + stride], dim=1)
            above = self.weights * share[self.members][..., None]
            self.weights = torch.cat([self.weights - above, above], dim=2)
        return self.own_codes

    def mix(self, grid: Tensor) -> Tensor:
        return grid

    def read(self, grid: Tensor) -> Tensor:
        # The backward pass of each chunk fills a whole grid, so training takes one chunk.
        chunk = (
            _VALUES_PER_CHUNK[grid.device.type] // (self.size * max(self.members.shape[1], 8)) + 1
        )
        chunk = len(self.rows) if grid.requires_grad else chunk
        table, parts = grid.transpose(0, 1).contiguous(), []
        for start in range(0, len(self.rows), chunk):
            rows, weights = self.rows[start : start + chunk], self.weights[start : start + chunk]
            corners = table.index_select(0, rows.flatten()).view(len(rows), -1, self.size)
            sums = self._likeness(start, start + chunk).bmm(corners.mT).view(*weights.shape, -1)
            parts.append((sums * weights[..., None]).sum(dim=2).flatten(0, 1))
        return torch.cat(parts).index_select(0, self.places).T.contiguous()

    def _likeness(self, start: int, stop: int) -> Tensor:
        """The kernel between some receivers and all clusters, kept for later rounds if it fits."""
        if (start, stop) in self.kept:
            return self.kept[start, stop]
        likeness = (self.features[self.members[start:stop]] @ self.terms).clamp_(-40, 40).exp_()
        if stop * self.members.shape[1] * self.size <= _MAX_KEPT_VALUES:
            self.kept[start, stop] = likeness
        return likeness


def _runs(image: Tensor) -> tuple[Tensor, Tensor]:
    """The start and the length of each run of equal voxels. An empty background has few."""
    flat = image.flatten(1)
    changes = torch.ones_like(flat[0], dtype=torch.bool)
    changes[1:] = flat[0, 1:] != flat[0, :-1]
    for channel in flat[1:]:
        changes[1:] |= channel[1:] != channel[:-1]
    starts = changes.nonzero()[:, 0]
    return starts, starts.diff(append=starts.new_tensor([len(changes)]))


def _occupied_bins(
    senders: Tensor, lengths: Tensor, values: Tensor, sigma: float, clusters: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each run's bin, and each bin's mean (in kernel widths, about the receivers') and count."""
    bins, size = torch.zeros_like(lengths, dtype=torch.int32), 1
    for channel, own in zip(senders, values, strict=True):
        low, high = value_range(channel, own, sigma)
        width = max(
            _BIN_WIDTH * sigma * min(_SIZES[0] / clusters, 1) ** 0.3, (high - low) / _MAX_BINS
        )
        steps = int((high - low) / width) + 1
        if size * steps > 1 << 22:
            bins, size = _renumbered(bins)
        index = (channel.float() - low).mul_(1 / width).clamp_(0, steps - 1).int()
        bins, size = index.add_(bins, alpha=steps), size * steps
    bins, lengths = _renumbered(bins)[0], lengths.double()
    counts = torch.bincount(bins, lengths)
    sums = [torch.bincount(bins, lengths * channel) for channel in senders]
    centres = (torch.stack(sums, dim=1) / counts[:, None] - values.mean(dim=1)) / sigma
    return bins, centres.float(), counts.float()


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
    for _ in range(4):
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
