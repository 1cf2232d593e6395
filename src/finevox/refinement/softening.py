"""A hard mask as probabilities, which are made only for the boxes that are asked for."""

from collections.abc import Sequence

import torch
from torch import Tensor

from finevox.preprocess.resize import Resizer

# A hard mask's border is taken to be this uncertain.
_SOFTENING_MM = 2.0
_REACH = 3.5


class SoftenedMask:
    """Reads as a tensor (outputs, X, Y, Z) would."""

    def __init__(self, classes: Tensor, outputs: int, spacing_mm: Sequence[float]) -> None:
        self.classes, self.outputs = classes, outputs
        self.device, self.nbytes = classes.device, classes.nbytes
        self.blur = Resizer([_blur(*axis) for axis in zip(classes.shape, spacing_mm, strict=True)])

    def __getitem__(self, index: tuple[slice, ...]) -> Tensor:
        box = index[1:]
        support, own = self.blur.support(box), self.classes[box]
        near = self.classes[support]
        result = torch.zeros(self.outputs, *own.shape, device=self.device)
        result[0] = 1
        for label in near.flatten().bincount()[1:].nonzero()[:, 0].add(1).tolist():
            soft = self.blur.between((near == label).float(), support, box)
            # The mask's own label must stay the likeliest, or thin structures would melt away.
            result[label] = soft.lerp_((own == label).float(), 0.5)
            result[0] -= result[label]
        return result[index[0]]


def _blur(length: int, step_mm: float) -> Tensor:
    places = torch.arange(length) * (step_mm / _SOFTENING_MM)
    apart = (places[:, None] - places).abs()
    weights = torch.where(apart < _REACH, (-0.5 * apart.square()).exp(), 0)
    return weights / weights.sum(dim=1, keepdim=True)
