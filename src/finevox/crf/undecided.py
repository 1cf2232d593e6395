"""Finding the voxels whose label the CRF could change."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from finevox.crf.lattice import Box

_TILE = {"cpu": (32, 96, 128), "cuda": (64, 256, 256)}


def tiles(shape: Sequence[int], device: torch.device) -> Iterator[Box]:
    """Boxes that cover `shape`, each small enough to hold a float for every class."""
    axes = [
        [slice(start, min(start + size, length)) for start in range(0, length, size)]
        for length, size in zip(shape, _TILE[device.type], strict=True)
    ]
    return product(*axes)


def undecided_voxels(
    labels: Tensor,
    probabilities: Callable[[Box], Tensor],
    *,
    nested: bool,
    margin: float,
    sigma: Sequence[float],
) -> Iterator[tuple[Tensor, Tensor]]:
    """By tile, the places (3, N) and probabilities (outputs, N) with a lead under `margin`.

    Background far from any structure is left out: all its messages are for the background.
    """
    block = [max(round(width), 1) for width in sigma]
    near = _grown(_filled_blocks(labels, block))
    certain = float(torch.tensor(margin, dtype=torch.float64).sigmoid())
    for box in tiles(labels.shape, labels.device):
        along = [torch.arange(part.start, part.stop, device=labels.device) for part in box]
        x, y, z = (each // size for each, size in zip(along, block, strict=True))
        if not near[x[0] : x[-1] + 1, y[0] : y[-1] + 1, z[0] : z[-1] + 1].any():
            continue
        values = probabilities(box)
        lead = (values - 0.5).abs_().amin(dim=0).add_(0.5) if nested else values.amax(dim=0)
        is_near = near[x[0] : x[-1] + 1, y[0] : y[-1] + 1][:, :, z][:, y - y[0]][x - x[0]]
        local = (lead < certain).logical_and_(is_near).nonzero().T
        if local.numel():
            corner = local.new_tensor([[part.start] for part in box])
            yield (local + corner).int(), values[:, *local]


def labelled_box(labels: Tensor) -> Box:
    """Around all labels but the background; empty if there are none."""
    plane = labels.amax(dim=0)
    filled = (labels.flatten(1).amax(dim=1), plane.amax(dim=1), plane.amax(dim=0))
    spans = [each.nonzero()[:, 0].tolist() for each in filled]
    return tuple(slice(span[0], span[-1] + 1) if span else slice(0, 0) for span in spans)


def _filled_blocks(labels: Tensor, block: Sequence[int]) -> Tensor:
    filled = labels
    for axis, size in enumerate(block):
        filled = torch.stack([part.amax(dim=axis) for part in filled.split(size, axis)], axis)
    return filled


def _grown(filled: Tensor) -> Tensor:
    """Blocks within two blocks of a filled one."""
    near = functional.pad(filled, (2,) * 6)
    for axis, length in enumerate(filled.shape):
        near = torch.stack([near.narrow(axis, shift, length) for shift in range(5)]).amax(dim=0)
    return near > 0
