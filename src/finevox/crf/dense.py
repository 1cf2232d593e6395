"""`DenseCRF`: mean-field inference in a fully connected field (Eq. 7-11 of the first paper)."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from finevox.crf.codebook import Codebook
from finevox.crf.kernel import Kernel
from finevox.crf.lattice import Box
from finevox.crf.ranges import Bins, NoIntensity, Range
from finevox.crf.undecided import undecided_voxels

# Logits of lead, beyond the strongest message, after which a voxel counts as certain.
_SAFETY = 1.0
_MARGINS = (4.0, 14.0)


class DenseCRF(nn.Module):
    """A dense conditional random field with learnable k0, k1 and k2, for 2D or 3D logits.

    Each round computes, with B and S the normalised bilateral and spatial means of Q,
    `Q(l) = softmax(logit(l) - sum_m k0(l, m) * (k1 B(m) + k2 S(m)))`.

    Args:
        classes: The logits' channels.
        nested: Each channel is a region with a sigmoid and a two-class field of its own.
        theta_alpha_mm: The bilateral kernel's width in space.
        theta_beta: Its width in intensity, in the image's own units.
        theta_gamma_mm: The spatial kernel's width.
        k1: The bilateral kernel's initial weight.
        k2: The spatial kernel's initial weight.
        rounds: Mean-field rounds.
        codewords: Intensity clusters for images of several channels. Fewer are faster. By
            default 768, and more for small images, where that stays affordable.
    """

    def __init__(
        self,
        classes: int,
        *,
        nested: bool = False,
        theta_alpha_mm: float = 10.0,
        theta_beta: float = 20.0,
        theta_gamma_mm: float = 3.0,
        k1: float = 1.0,
        k2: float = 1.0,
        rounds: int = 5,
        codewords: int | None = None,
    ) -> None:
        super().__init__()
        if classes < 2 - nested:
            raise ValueError("expected 2 or more classes; for one sigmoid output, pass nested=True")
        if not min(theta_alpha_mm, theta_beta, theta_gamma_mm, rounds, codewords or 1) > 0:
            raise ValueError("the kernels' widths, the rounds and the codewords must be positive")
        self.classes, self.nested, self.rounds, self.codewords = classes, nested, rounds, codewords
        self.theta_alpha_mm, self.theta_beta = theta_alpha_mm, theta_beta
        self.theta_gamma_mm = theta_gamma_mm
        potts = (1 - torch.eye(2)).repeat(classes, 1, 1) if nested else 1 - torch.eye(classes)
        self.k0 = nn.Parameter(potts)
        self.k1 = nn.Parameter(torch.tensor(float(k1)))
        self.k2 = nn.Parameter(torch.tensor(float(k2)))

    def forward(
        self, logits: Tensor, image: Tensor, spacing_mm: Sequence[float] | None = None
    ) -> Tensor:
        """Refined logits, with gradients for `logits`, k0, k1 and k2.

        Args:
            logits: (batch, classes, X, Y) or (batch, classes, X, Y, Z).
            image: (batch, channels, ...) on the same grid.
            spacing_mm: The voxels' size along each axis; 1 mm by default.
        """
        shape, spacing_mm = self._grid(logits, image, spacing_mm)
        axes = [torch.arange(length, dtype=torch.int32, device=logits.device) for length in shape]
        voxels = torch.stack(torch.meshgrid(axes, indexing="ij")).flatten(1)
        refined = []
        # Sums over thousands of voxels need more than half precision.
        with torch.autocast(logits.device.type, enabled=False):
            for unary, picture in zip(logits.to(self.k1.dtype), image.detach(), strict=True):
                kernels = self._kernels(picture.reshape(-1, *shape), voxels, spacing_mm)
                refined.append(self._mean_field(unary.flatten(1).contiguous(), kernels))
        return torch.stack(refined).view(logits.shape)

    @torch.no_grad()
    def refine_undecided(
        self,
        labels: Tensor,
        membership: Tensor,
        probabilities: Callable[[Box], Tensor],
        image: Tensor,
        spacing_mm: Sequence[float],
    ) -> tuple[Tensor, Tensor]:
        """Inference for a whole scan, which updates only the voxels that could change.

        All other voxels still send their messages, as certain of their label.

        Args:
            labels: (X, Y, Z) uint8, the label that the probabilities favour; 0 is the background.
            membership: (labels, structures), whether a label belongs to a class or region.
            probabilities: Gives (classes, ...) for a box, so that all need never be in memory.
            image: (channels, X, Y, Z).

        Returns:
            The coordinates (3, N) of the updated voxels, and their probabilities (classes, N).
        """
        strongest = float(self.k0.abs().max() * (self.k1.abs() + self.k2.abs()))
        widest_mm = max(self.theta_alpha_mm, self.theta_gamma_mm)
        voxels, start, labelled = undecided_voxels(
            labels,
            probabilities,
            nested=self.nested,
            margin=min(max(strongest + _SAFETY, _MARGINS[0]), _MARGINS[1]),
            sigma=[widest_mm / step for step in spacing_mm],
        )
        if not voxels.numel():
            return voxels, self.k1.new_zeros(self.classes, 0)
        start = start.to(self.k1.dtype)
        unary = start.logit(eps=1e-7) if self.nested else start.clamp_(min=1e-12).log_()
        membership = membership.to(unary)
        kernels = self._kernels(image, voxels, spacing_mm)
        own = labels.flatten().index_select(0, _positions(voxels, labels.shape)).int()
        certain = torch.stack([column.index_select(0, own) for column in membership.T.contiguous()])
        grids = (kernel.settled(labels, labelled, membership) for kernel in kernels)
        logits = self._mean_field(unary, kernels, certain, grids)
        return voxels, logits.sigmoid_() if self.nested else logits.softmax(dim=0)

    def _grid(
        self, logits: Tensor, image: Tensor, spacing_mm: Sequence[float] | None
    ) -> tuple[tuple[int, ...], tuple[float, ...]]:
        """The shape and spacing in 3D."""
        shape = tuple(logits.shape[2:])
        if len(shape) not in (2, 3) or logits.shape[1] != self.classes:
            raise ValueError(
                f"expected logits (batch, {self.classes}, X, Y[, Z]), got {tuple(logits.shape)}"
            )
        if (len(image), *image.shape[2:]) != (len(logits), *shape):
            raise ValueError(
                f"the image {tuple(image.shape)} and the logits {tuple(logits.shape)} differ in "
                "batch or grid"
            )
        spacing_mm = (1.0,) * len(shape) if spacing_mm is None else tuple(map(float, spacing_mm))
        if len(spacing_mm) != len(shape) or not min(spacing_mm) > 0:
            raise ValueError(f"expected {len(shape)} positive spacings, got {spacing_mm}")
        if not image.isfinite().all():
            raise ValueError("the image has NaN or infinite voxels")
        return (1, *shape)[-3:], (1.0, *spacing_mm)[-3:]

    def _kernels(self, image: Tensor, voxels: Tensor, spacing_mm: Sequence[float]) -> list[Kernel]:
        shape, like = image.shape[1:], self.k1.detach()
        positions = _positions(voxels, shape)
        image = image.contiguous()
        values = torch.stack([each.index_select(0, positions) for each in image.flatten(1)]).to(
            like
        )
        intensity: Range = (
            Bins(image, values, self.theta_beta)
            if len(image) == 1
            else Codebook(image, positions, values, self.theta_beta, self.codewords)
        )
        parts = (self.theta_alpha_mm, intensity), (self.theta_gamma_mm, NoIntensity(like.device))
        return [
            Kernel(shape, voxels, [width_mm / step for step in spacing_mm], codes, like)
            for width_mm, codes in parts
        ]

    def _mean_field(
        self,
        unary: Tensor,
        kernels: Sequence[Kernel],
        certain: Tensor | None = None,
        settled: Iterable[Tensor | None] = (None, None),
    ) -> Tensor:
        """Logits (classes, N) after all rounds.

        Each kernel's `settled` grid already holds these voxels, with `certain` for their Q.
        The filters are linear, so later rounds filter only the change in Q. The background's
        message is never filtered: it is what the others leave of 1.
        """
        belief = self._foreground(unary)
        count = torch.full_like(belief[:1], certain is None)
        sent = torch.cat([count, belief if certain is None else belief - certain])
        message, scales = torch.zeros_like(belief), []
        for weight, kernel, grid in zip((self.k1, self.k2), kernels, settled, strict=True):
            sums = kernel(sent, grid)
            scales.append(weight / sums[0].detach().clamp(min=1e-30))
            message = torch.addcmul(message, scales[-1], sums[1:])
        for _ in range(self.rounds - 1):
            previous, belief = belief, self._foreground(self._update(unary, message))
            change = belief - previous
            for scale, kernel in zip(scales, kernels, strict=True):
                message = torch.addcmul(message, scale, kernel(change))
        return self._update(unary, message)

    def _foreground(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.nested else logits.softmax(dim=0)[1:]

    def _update(self, unary: Tensor, message: Tensor) -> Tensor:
        total = self.k1 + self.k2
        if self.nested:
            for_region, against = self.k0[:, 0, 1, None], self.k0[:, 1, 0, None]
            return torch.addcmul(unary - against * total, for_region + against, message)
        k0 = self.k0 * (1 - torch.eye(self.classes).to(self.k0))
        return torch.addmm(unary - k0[:, :1] * total, k0[:, :1] - k0[:, 1:], message)


def _positions(voxels: Tensor, shape: Sequence[int]) -> Tensor:
    return voxels[0].long().mul_(shape[1]).add_(voxels[1]).mul_(shape[2]).add_(voxels[2])
