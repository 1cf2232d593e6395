"""Running a network over a volume of any size, window by window."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import torch
from torch import Tensor
from torch.nn import functional

from finevox.geometry import Box
from finevox.inference.windows import MAX_GROWN_VOXELS, Windows

_VOXELS_PER_BATCH = {"cpu": 1 << 19, "cuda": 1 << 22}


def slide(
    predict: Callable[[Tensor], Tensor], image: Tensor, windows: Windows, *, device: torch.device
) -> Tensor:
    """The weighted mean of `predict` over the windows of `image` (channels, X, Y, Z)."""
    padded, inside = _padded(image, windows.size)
    shape, weight = padded.shape[1:], torch.from_numpy(windows.weights()).to(device)
    padded, coverage = padded.to(device), torch.zeros(shape, device=device)
    total = torch.empty(0)
    for box, output in _answers(predict, padded, windows.boxes, weight.numel()):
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
    # PyTorch takes a far slower convolution for a batch of one, unless that is large.
    batch = max(_VOXELS_PER_BATCH[image.device.type] // voxels, 1 + (voxels <= MAX_GROWN_VOXELS))
    for first in range(0, len(groups), batch):
        chosen = groups[first : first + batch]
        outputs = predict(torch.stack([image[:, *alike[0]] for alike in chosen]))
        for alike, output in zip(chosen, outputs, strict=True):
            yield from ((box, output) for box in alike)


def _padded(image: Tensor, size: Sequence[int]) -> tuple[Tensor, Box]:
    """`image` centred in at least one window of its darkest values, as in training."""
    lengths = image.shape[1:]
    # A network finds nothing in a sliver, so its outer slices are repeated.
    thickened = [max(length, most // 8) for length, most in zip(lengths, size, strict=True)]
    shape = [max(pair) for pair in zip(lengths, size, strict=True)]
    padded = image.amin(dim=(1, 2, 3), keepdim=True).expand(-1, *shape).clone()
    filled, inside = _centred(thickened, shape), _centred(lengths, shape)
    margins = [(a.start - b.start, b.stop - a.stop) for a, b in zip(inside, filled, strict=True)]
    padded[:, *filled] = functional.pad(image, [*chain(*margins[::-1])], "replicate")
    return padded, inside


def _centred(lengths: Sequence[int], shape: Sequence[int]) -> Box:
    pairs = zip(lengths, shape, strict=True)
    return tuple(slice((full - length) // 2, (full + length) // 2) for length, full in pairs)
