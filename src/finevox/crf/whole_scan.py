"""Inference for a whole scan, which updates only the voxels that could change.

All other voxels still send their messages, as certain of their label.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from math import ceil, exp

import torch
from torch import Tensor

from finevox.crf.dense import DenseCRF
from finevox.crf.lattice import Box, flat_positions
from finevox.crf.messages import Messages
from finevox.crf.undecided import labelled_box, undecided_voxels

# Logits of lead, beyond the strongest message, after which a voxel counts as certain.
_SAFETY = 1.0
_MARGINS = (4.0, 14.0)
# From this many classes, each is followed only where it has a chance.
_MANY_CLASSES = 5
# In kernel widths. Further voxels weigh under a thousandth in all.
_REACH = 3.5


@dataclass(frozen=True)
class Contenders:
    """Probabilities (classes, N) that are mostly 0. Each class has its places and its values."""

    places: Sequence[Tensor]
    values: Sequence[Tensor]
    voxels: int

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, own: int) -> Tensor:
        values = self.values[own]
        return values.new_zeros(self.voxels).index_copy_(0, self.places[own], values)


@torch.no_grad()
def refine_undecided(
    crf: DenseCRF,
    labels: Tensor,
    membership: Tensor,
    probabilities: Callable[[Box], Tensor],
    image: Tensor,
    spacing_mm: Sequence[float],
) -> tuple[Tensor, Tensor | Contenders]:
    """The coordinates (3, N) of the updated voxels, and their probabilities (classes, N).

    Args:
        labels: (X, Y, Z) uint8, the label that the probabilities favour; 0 is the background.
        membership: (labels, structures), whether a label belongs to a class or region.
        probabilities: Gives (classes, ...) for a box, so that all need never be in memory.
        image: (channels, X, Y, Z).
    """
    strongest = float(crf.k0.abs().max() * (crf.k1.abs() + crf.k2.abs()))
    margin = min(max(strongest + _SAFETY, _MARGINS[0]), _MARGINS[1])
    sigma = [max(crf.theta_alpha_mm, crf.theta_gamma_mm) / step for step in spacing_mm]
    tiles = undecided_voxels(labels, probabilities, nested=crf.nested, margin=margin, sigma=sigma)
    if (first := next(tiles, None)) is None:
        return labels.new_zeros((3, 0), dtype=torch.int32), crf.k1.new_zeros(crf.classes, 0)
    found = chain([first], tiles)
    is_potts = not crf.nested and crf.k0.equal(1 - torch.eye(crf.classes).to(crf.k0))
    if is_potts and crf.classes >= _MANY_CLASSES:
        voxels, start = _contenders(found, crf.classes, margin)
        reach = [ceil(_REACH * width) for width in sigma]
        return voxels, _class_by_class(crf, labels, image, spacing_mm, voxels, start, reach)
    voxels, values = (torch.cat(parts, dim=1) for parts in zip(*found, strict=True))
    values = values.to(crf.k1.dtype)
    unary = values.logit_(eps=1e-7) if crf.nested else values.clamp_(min=1e-12).log_()
    listen = partial(_listen, crf, labels, membership, image, spacing_mm, voxels)
    logits = crf.mean_field(unary, listen)
    return voxels, logits.sigmoid_() if crf.nested else logits.softmax(dim=0)


def _listen(
    crf: DenseCRF,
    labels: Tensor,
    membership: Tensor,
    image: Tensor,
    spacing_mm: Sequence[float],
    voxels: Tensor,
    belief: Tensor,
) -> Messages:
    membership, labelled = membership.to(belief), labelled_box(labels)
    own = labels.flatten().index_select(0, flat_positions(voxels, labels.shape)).int()
    certain = torch.stack([column.index_select(0, own) for column in membership.T.contiguous()])
    kernels = crf.kernels(image, voxels, spacing_mm)
    return Messages(kernels, belief, certain, lambda k: k.settled(labels, labelled, membership))


def _contenders(
    tiles: Iterable[tuple[Tensor, Tensor]], classes: int, margin: float
) -> tuple[Tensor, Contenders]:
    """The voxels of all tiles, with the classes that are within `margin` of their likeliest."""
    voxels, count = [], 0
    places, values = ([list[Tensor]() for _ in range(classes)] for _ in range(2))
    for coordinates, probabilities in tiles:
        contends = probabilities > probabilities.amax(dim=0) * exp(-margin)
        for own in range(classes):
            where = contends[own].nonzero()[:, 0]
            places[own].append(where + count)
            values[own].append(probabilities[own, where])
        voxels.append(coordinates)
        count += coordinates.shape[1]
    return torch.cat(voxels, dim=1), Contenders(
        list(map(torch.cat, places)), list(map(torch.cat, values)), count
    )


def _class_by_class(
    crf: DenseCRF,
    labels: Tensor,
    image: Tensor,
    spacing_mm: Sequence[float],
    voxels: Tensor,
    start: Contenders,
    reach: Sequence[int],
) -> Contenders:
    """The same rounds where all classes repel alike, so that each needs only its own message.

    It is filtered in the box where that class contends, so the cost hardly grows with the classes.
    """
    places, sizes = torch.cat([*start.places]), [len(each) for each in start.places]
    unary = torch.cat([*start.values]).to(crf.k1.dtype).log_()

    def beliefs(logits: Tensor) -> Sequence[Tensor]:
        peaks = logits.new_full((start.voxels,), -torch.inf)
        weights = (logits - peaks.scatter_reduce_(0, places, logits, "amax")[places]).exp_()
        return weights.div_(peaks.zero_().index_add_(0, places, weights)[places]).split(sizes)

    def listen(own: int, belief: Tensor) -> Messages:
        receivers = voxels[:, start.places[own]]
        low = (receivers.amin(dim=1) - receivers.new_tensor(reach)).clamp_(min=0)
        high = receivers.amax(dim=1) + receivers.new_tensor(reach) + 1
        box = tuple(map(slice, low.tolist(), high.tolist()))
        inside, membership = (labels[box] == own).view(torch.uint8), torch.tensor([[0], [1]])
        parts = inside, membership, image[:, *box], spacing_mm, receivers - low[:, None]
        return _listen(crf, *parts, belief[None])

    current = beliefs(unary)
    heard = {own: listen(own, belief) for own, belief in enumerate(current) if len(belief)}
    for remaining in reversed(range(crf.rounds)):
        current = beliefs(unary + torch.cat([each.heard[0] for each in heard.values()]))
        for own, messages in heard.items() if remaining else ():
            messages.send(current[own][None])
    return Contenders(start.places, current, start.voxels)
