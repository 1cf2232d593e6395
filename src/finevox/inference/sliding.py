"""Running a network over a volume of any size, window by window."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import ceil, prod

import numpy as np
import torch
from torch import Tensor

from finevox.geometry import Box

OVERLAP = 0.4
_VOXELS_PER_BATCH = {"cpu": 1 << 19, "cuda": 1 << 22}


def windows(shape: Sequence[int], patch: Sequence[int], overlap: float = OVERLAP) -> list[Box]:
    """Evenly spread windows that cover `shape`, or the patch along an axis where that is larger."""
    axes = []
    for length, size in zip(shape, patch, strict=True):
        spare = max(length - size, 0)
        starts = np.linspace(0, spare, ceil(spare / max(size * (1 - overlap), 1)) + 1).round()
        axes.append([slice(int(start), int(start) + size) for start in starts])
    return list(product(*axes))


def slide(
    predict: Callable[[Tensor], Tensor],
    image: Tensor,
    patch: Sequence[int],
    *,
    device: torch.device,
    overlap: float = OVERLAP,
) -> Tensor:
    """The Gaussian-weighted mean of `predict` over windows of `image` (channels, X, Y, Z)."""
    padded, inside = _padded(image, patch)
    shape = padded.shape[1:]
    x, y, z = (_gaussian(size).to(device) for size in patch)
    weight = x[:, None, None] * y[:, None] * z
    padded, coverage = padded.to(device), torch.zeros(shape, device=device)
    total = torch.empty(0)
    for box, output in _answers(predict, padded, windows(shape, patch, overlap), prod(patch)):
        if not total.numel():
            total = torch.zeros(len(output), *shape, device=device)
        total[:, *box].addcmul_(output, weight)
        coverage[box] += weight
    return total.div_(coverage)[:, *inside]


def _answers(
    predict: Callable[[Tensor], Tensor], image: Tensor, boxes: list[Box], voxels: int
) -> Iterator[tuple[Box, Tensor]]:
    """Windows of nothing but air all get one answer, which is computed once."""
    filled = (image > image.amin(dim=(1, 2, 3), keepdim=True) + 1e-3).any(dim=0).cpu().numpy()
    blank = [box for box in boxes if not filled[box].any()]
    groups = [[box] for box in boxes if filled[box].any()] + ([blank] if blank else [])
    batch = max(_VOXELS_PER_BATCH[image.device.type] // voxels, 1)
    for first in range(0, len(groups), batch):
        chosen = groups[first : first + batch]
        outputs = predict(torch.stack([image[:, *alike[0]] for alike in chosen]))
        for alike, output in zip(chosen, outputs, strict=True):
            yield from ((box, output) for box in alike)


def _gaussian(size: int) -> Tensor:
    return torch.exp(-0.5 * ((torch.arange(size) - (size - 1) / 2) / (size / 6)) ** 2)


def _padded(image: Tensor, patch: Sequence[int]) -> tuple[Tensor, Box]:
    """`image` centred in at least one patch of its darkest values, as in training."""
    shape = [max(pair) for pair in zip(image.shape[1:], patch, strict=True)]
    inside = tuple(
        slice((full - length) // 2, (full + length) // 2)
        for full, length in zip(shape, image.shape[1:], strict=True)
    )
    padded = image.amin(dim=(1, 2, 3), keepdim=True).expand(-1, *shape).clone()
    padded[:, *inside] = image
    return padded, inside
