"""One trainable network of a model, with its CRF layer if it has one."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from finevox.crf import DenseCRF, refine_undecided
from finevox.devices import fast_precision
from finevox.inference.sliding import slide
from finevox.inference.windows import Windows
from finevox.nets import ARCHITECTURES
from finevox.preprocess.coding import Coding
from finevox.preprocess.intensity import grey_levels
from finevox.preprocess.plan import Plan

# The network learns its way around a coarse codebook, and a step stays cheap.
_CODEWORDS = 32


class Member(nn.Module):
    def __init__(self, plan: Plan, coding: Coding) -> None:
        super().__init__()
        self.plan, self.coding = plan, coding
        self.network = ARCHITECTURES[plan.arch].build(plan.layout)
        self.network.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        # A 2D network's CRF is 2D too: slices that are this far apart do not hear each other.
        is_planar = ARCHITECTURES[plan.arch].planar
        self.crf_spacing_mm = [
            step * (1000 if is_planar and length == 1 else 1)
            for step, length in zip(plan.spacing_mm, plan.layout.kernels[-1], strict=True)
        ]
        self.crf = None
        if plan.crf:
            self.crf = DenseCRF(
                coding.outputs,
                nested=coding.nested,
                k1=0.5,
                k2=0.5,
                codewords=_CODEWORDS,
                **plan.crf.model_dump(),
            )

    def forward(self, images: Tensor) -> Tensor:
        """Logits for a batch of patches."""
        logits = self.unary(images)
        if self.crf is None:
            return logits
        return self.crf(logits, self._grey(images), self.crf_spacing_mm)

    def probabilities(self, image: Tensor, unary: Callable[[Tensor], Tensor]) -> Tensor:
        """(outputs, X, Y, Z) for a whole image. The CRF runs after the windows, so has no seams.

        `unary` is this member's own, or the same network in another back end.
        """
        device = next(self.parameters()).device
        result = slide(
            lambda windows: self.coding.probabilities(unary(windows), dim=1),
            image,
            Windows.over(image.shape[1:], self.plan.patch, self.plan.layout.total_stride),
            device=device,
        )
        if self.crf is not None:
            voxels, refined = refine_undecided(
                self.crf,
                self.coding.decide(result),
                torch.from_numpy(self.coding.membership).to(device),
                lambda box: result[:, *box],
                self._grey(image[None].to(device))[0],
                self.crf_spacing_mm,
            )
            for output, own in enumerate(result):
                own[*voxels] = refined[output]
        return result

    def unary(self, images: Tensor) -> Tensor:
        """The network's logits, before any CRF."""
        # With one channel a tensor has both layouts, and only its strides say which to keep.
        images = images.movedim(1, -1).reshape(-1).view(len(images), *images.shape[2:], -1)
        with fast_precision(images.device):
            return self.network(images.movedim(-1, 1)).float()

    def _grey(self, images: Tensor) -> Tensor:
        channels = zip(images.unbind(1), self.plan.normalisation, strict=True)
        return torch.stack([grey_levels(*channel) for channel in channels], dim=1)
