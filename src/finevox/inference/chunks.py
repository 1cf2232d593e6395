"""Predicting in parts where a probability for every class and voxel would not fit in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from math import prod

import numpy as np
import torch
from torch import Tensor

from finevox.geometry import Box
from finevox.preprocess.coding import Coding


@dataclass(frozen=True)
class Likeliest:
    """Each voxel's few likeliest outputs (kept, X, Y, Z). A box of it reads as all of them."""

    indices: Tensor
    values: Tensor
    outputs: int

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def nbytes(self) -> int:
        return self.indices.nbytes + self.values.nbytes

    def __getitem__(self, index: tuple[slice, ...]) -> Tensor:
        outputs, box = range(self.outputs)[index[0]], index[1:]
        values, indices = self.values[:, *box].float(), self.indices[:, *box]
        if len(outputs) == 1:
            return (values * (indices == outputs[0])).sum(dim=0, keepdim=True)
        every = values.new_zeros(self.outputs, *values.shape[1:])
        return every.scatter_(0, indices.long(), values)[index[0]]

    def changed(self, change: Callable[[Tensor], Tensor]) -> "Likeliest":
        """With its voxels moved by `change`."""
        return Likeliest(change(self.indices), change(self.values), self.outputs)


def in_chunks(
    predict: Callable[[Tensor], Tensor],
    image: Tensor,
    coding: Coding,
    *,
    patch: Sequence[int],
    max_voxels: int,
    device: torch.device,
) -> Likeliest:
    """`predict` on chunks of `image`. Each has a margin of context, which is then cut away."""
    shape, margins = image.shape[1:], [length // 4 for length in patch]
    kept = min(int(coding.membership.sum(axis=1).max()) + 2, coding.outputs)
    indices = torch.empty(kept, *shape, dtype=torch.uint8, device=device)
    values = torch.empty(kept, *shape, dtype=torch.float16, device=device)
    for inner in _chunks(shape, margins, max_voxels):
        starts = [max(part.start - margin, 0) for part, margin in zip(inner, margins, strict=True)]
        parts = list(zip(inner, starts, margins, strict=True))
        outer = [slice(start, part.stop + margin) for part, start, margin in parts]
        own = [slice(part.start - start, part.stop - start) for part, start, _ in parts]
        best, indices[:, *inner] = predict(image[:, *outer])[:, *own].topk(kept, dim=0)
        values[:, *inner] = best if coding.nested else best / best.sum(dim=0)
    return Likeliest(indices, values, coding.outputs)


def _chunks(shape: Sequence[int], margins: Sequence[int], max_voxels: int) -> list[Box]:
    counts, both = np.ones(3, int), 2 * np.array(margins)
    while prod(np.minimum((sizes := np.ceil(shape / counts)) + both, shape)) > max_voxels:
        # A chunk smaller than a window would save nothing.
        if (sizes <= np.maximum(both, 1)).all():
            break
        counts[np.argmax(sizes / np.maximum(both, 1))] += 1
    edges = (np.linspace(0, n, count + 1).round() for n, count in zip(shape, counts, strict=True))
    return list(product(*([slice(int(a), int(b)) for a, b in pairwise(each)] for each in edges)))
