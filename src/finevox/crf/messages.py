"""What voxels hear from all others, round after round."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from finevox.crf.kernel import Kernel


class Messages:
    """k1 B + k2 S for a belief (structures, N). The filters are linear, so only changes are sent.

    Args:
        kernels: Each with its weight.
        settled: Gives a kernel's grid from the whole volume, if that holds more than these N
            voxels. It counts these too, with `certain` for their belief.
    """

    def __init__(
        self,
        kernels: Sequence[tuple[Tensor, Kernel]],
        belief: Tensor,
        certain: Tensor | None = None,
        settled: Callable[[Kernel], Tensor | None] = lambda kernel: None,
    ) -> None:
        count = torch.full_like(belief[:1], certain is None)
        sent = torch.cat([count, belief if certain is None else belief - certain])
        self.belief, self.heard = belief, torch.zeros_like(belief)
        self.scaled: list[tuple[Tensor, Kernel]] = []
        for weight, kernel in kernels:
            sums = kernel(sent, settled(kernel))
            self.scaled.append((weight / sums[0].detach().clamp(min=1e-30), kernel))
            self.heard = torch.addcmul(self.heard, self.scaled[-1][0], sums[1:])

    def send(self, belief: Tensor) -> None:
        change, self.belief = belief - self.belief, belief
        for scale, kernel in self.scaled:
            self.heard = torch.addcmul(self.heard, scale, kernel(change))
