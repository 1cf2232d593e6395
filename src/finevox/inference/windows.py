"""Where the windows lie in which a network sees a volume."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import ceil, prod

import numpy as np

from finevox.geometry import Array, Box

# Of the training patch.
OVERLAP = 0.4
# Small patches grow, which spares most of the overlap and gives the network more context.
MAX_GROWTH, MAX_GROWN_VOXELS = 2.0, 1 << 19


@dataclass(frozen=True)
class Windows:
    """Evenly spread boxes of one size. Along an axis with only one, it may exceed the volume."""

    patch: tuple[int, ...]
    size: tuple[int, ...]
    boxes: list[Box]

    @classmethod
    def over(cls, shape: Sequence[int], patch: Sequence[int], stride: Sequence[int]) -> "Windows":
        """As few as cover `shape`, then as small as they can be, in multiples of `stride`."""
        growth = np.clip((MAX_GROWN_VOXELS / prod(patch)) ** (1 / 3), 1, MAX_GROWTH)
        if 2 * prod(shape) < MAX_GROWN_VOXELS:
            growth = 1  # There is little time to save, and several views are slightly better.
        sizes, axes = [], []
        for length, least, step in zip(shape, patch, stride, strict=True):
            overlap, most = int(OVERLAP * least), int(growth * least) // step * step
            count = max(ceil((length - overlap) / (most - overlap)), 1)
            sizes.append(max(ceil((length + (count - 1) * overlap) / count / step) * step, least))
            starts = np.linspace(0, max(length - sizes[-1], 0), count).round().astype(int)
            axes.append([slice(start, start + sizes[-1]) for start in starts.tolist()])
        return cls(tuple(patch), tuple(sizes), list(product(*axes)))

    @property
    def voxels(self) -> int:
        return len(self.boxes) * prod(self.size)

    def weights(self) -> Array:
        """A Gaussian whose sigma is a sixth of the patch, flat on top where a window is larger."""
        x, y, z = (
            np.exp(-18 * (np.maximum(abs(np.arange(n) - (n - 1) / 2) - (n - p) / 2, 0) / p) ** 2)
            for n, p in zip(self.size, self.patch, strict=True)
        )
        return x.astype("f4")[:, None, None] * y.astype("f4")[:, None] * z.astype("f4")
