"""`DenseCRF`: mean-field inference in a fully connected field (Eq. 7-11 of the first paper)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from finevox.crf.codebook import Codebook
from finevox.crf.kernel import Kernel
from finevox.crf.lattice import flat_positions
from finevox.crf.messages import Messages
from finevox.crf.ranges import Bins, NoIntensity, Range

_THETA_BETA = 20.0
# An image whose standard deviation is below this counts as normalised.
_NORMALISED_SPREAD = 5.0


class DenseCRF(nn.Module):
    """A dense conditional random field with learnable k0, k1 and k2, for 2D or 3D logits.

    Each round computes, with B and S the normalised bilateral and spatial means of Q,
    `Q(l) = softmax(logit(l) - sum_m k0(l, m) * (k1 B(m) + k2 S(m)))`.

    Args:
        classes: The logits' channels.
        nested: Each channel is a region with a sigmoid and a two-class field of its own.
        theta_alpha_mm: The bilateral kernel's width in space.
        theta_beta: Its width in intensity, in the image's own units. By default 20, as suits
            HU and grey levels, or half the standard deviation of an image that was normalised.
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
        theta_beta: float | None = None,
        theta_gamma_mm: float = 3.0,
        k1: float = 1.0,
        k2: float = 1.0,
        rounds: int = 5,
        codewords: int | None = None,
    ) -> None:
        super().__init__()
        if classes < 2 - nested:
            raise ValueError("expected 2 or more classes; for one sigmoid output, pass nested=True")
        sizes = (theta_alpha_mm, theta_beta, theta_gamma_mm, rounds, codewords)
        if not all(size is None or size > 0 for size in sizes):
            raise ValueError("the kernels' widths, the rounds and the codewords must be positive")
        self.classes, self.nested, self.rounds, self.codewords = classes, nested, rounds, codewords
        self.theta_alpha_mm, self.theta_beta = theta_alpha_mm, theta_beta
        self.theta_gamma_mm = theta_gamma_mm
        potts = (1 - torch.eye(2)).repeat(classes, 1, 1) if nested else 1 - torch.eye(classes)
        self.k0 = nn.Parameter(potts)
        self.k1 = nn.Parameter(torch.tensor(float(k1)))
        self.k2 = nn.Parameter(torch.tensor(float(k2)))

    def extra_repr(self) -> str:
        names = ("classes", "nested", "theta_alpha_mm", "theta_beta", "theta_gamma_mm", "rounds")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def forward(
        self,
        logits: Tensor,
        image: Tensor,
        spacing_mm: float | Sequence[Any] | Tensor | None = None,
    ) -> Tensor:
        """Refined logits, with gradients for `logits`, k0, k1 and k2.

        Args:
            logits: (batch, classes, X, Y) or (batch, classes, X, Y, Z).
            image: (batch, channels, ...) on the same grid.
            spacing_mm: The voxels' size: one number, one for each axis, or those for each item of
                the batch. 1 mm by default.
        """
        # A subclass, such as MONAI's MetaTensor, would copy its metadata at every step in here.
        plain, image = logits.as_subclass(Tensor), image.detach().as_subclass(Tensor)
        shape, spacings_mm = self._grid(plain, image, spacing_mm)
        axes = [torch.arange(length, dtype=torch.int32, device=logits.device) for length in shape]
        voxels = torch.stack(torch.meshgrid(axes, indexing="ij")).flatten(1)
        refined = []
        # Sums over thousands of voxels need more than half precision.
        with torch.autocast(logits.device.type, enabled=False):
            for unary, picture, own in zip(
                plain.to(self.k1.dtype), image, spacings_mm, strict=True
            ):
                listen = partial(Messages, self.kernels(picture.reshape(-1, *shape), voxels, own))
                refined.append(self.mean_field(unary.flatten(1).contiguous(), listen))
        result = torch.stack(refined).view(logits.shape)
        if type(logits) is Tensor:
            return result
        return torch.empty_like(logits, dtype=result.dtype).copy_(result)

    def _grid(
        self, logits: Tensor, image: Tensor, spacing_mm: Any
    ) -> tuple[tuple[int, ...], list[list[float]]]:
        """The shape and each item's spacing, in 3D."""
        shape = tuple(logits.shape[2:])
        if len(shape) not in (2, 3) or logits.shape[1] != self.classes:
            raise ValueError(
                f"expected logits (batch, {self.classes}, X, Y[, Z]), got {tuple(logits.shape)}"
            )
        if (len(image), *image.shape[2:]) != (len(logits), *shape):
            raise ValueError(
                f"the image {tuple(image.shape)} and the logits {tuple(logits.shape)} differ in "
                "batch or grid; both need an axis of channels"
            )
        steps = torch.tensor(
            _numbers(1.0 if spacing_mm is None else spacing_mm), dtype=torch.float64
        )
        if steps.shape not in ((), (len(shape),), (len(logits), len(shape))) or not steps.min() > 0:
            raise ValueError(f"expected {len(shape)} positive spacings, got {steps.tolist()}")
        if not image.isfinite().all():
            raise ValueError("the image has NaN or infinite voxels")
        rows = steps.expand(len(logits), len(shape)).tolist()
        return (1, *shape)[-3:], [[1.0, *row][-3:] for row in rows]

    def kernels(
        self, image: Tensor, voxels: Tensor, spacing_mm: Sequence[float]
    ) -> list[tuple[Tensor, Kernel]]:
        """The filters from an image (channels, X, Y, Z) to `voxels` (3, N), with their weights."""
        shape, like, image = image.shape[1:], self.k1.detach(), image.contiguous()

        def kernel(width_mm: float, codes: Range) -> Kernel:
            return Kernel(shape, voxels, [width_mm / step for step in spacing_mm], codes, like)

        def intensity() -> Range:
            positions, beta = flat_positions(voxels, shape), self.theta_beta or _default_beta(image)
            values = torch.stack([each.index_select(0, positions) for each in image.flatten(1)])
            if len(image) == 1:
                return Bins(image, values.to(like), beta)
            return Codebook(image, positions, values.to(like), beta, self.codewords)

        # A weight of 0 matters only to its own gradient.
        learns, kernels = torch.is_grad_enabled(), list[tuple[Tensor, Kernel]]()
        if learns or self.k1:
            kernels.append((self.k1, kernel(self.theta_alpha_mm, intensity())))
        if learns or self.k2:
            kernels.append((self.k2, kernel(self.theta_gamma_mm, NoIntensity(like.device))))
        return kernels

    def mean_field(self, unary: Tensor, listen: Callable[[Tensor], Messages]) -> Tensor:
        """Logits (classes, N) after all rounds.

        The background's message is never filtered: it is what the others leave of 1.
        """
        messages = listen(self._foreground(unary))
        for _ in range(self.rounds - 1):
            messages.send(self._foreground(self._update(unary, messages.heard)))
        return self._update(unary, messages.heard)

    def _foreground(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.nested else logits.softmax(dim=0)[1:]

    def _update(self, unary: Tensor, message: Tensor) -> Tensor:
        total = self.k1 + self.k2
        if self.nested:
            for_region, against = self.k0[:, 0, 1, None], self.k0[:, 1, 0, None]
            return torch.addcmul(unary - against * total, for_region + against, message)
        k0 = self.k0 * (1 - torch.eye(self.classes).to(self.k0))
        return torch.addmm(unary - k0[:, :1] * total, k0[:, :1] - k0[:, 1:], message)


def _numbers(given: Any) -> Any:
    """As nested lists, from any mix of lists, arrays and tensors."""
    if hasattr(given, "tolist"):
        return given.tolist()
    return [_numbers(each) for each in given] if isinstance(given, Sequence) else given


def _default_beta(image: Tensor) -> float:
    spread = float(image.flatten(1).float().std(dim=1, correction=0).max())
    return spread / 2 if 0 < spread < _NORMALISED_SPREAD else _THETA_BETA
