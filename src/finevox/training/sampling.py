"""Cutting augmented patches from cached cases, on the training device."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from finevox.geometry import Array
from finevox.preprocess.plan import Plan
from finevox.training.appearance import vary_intensity, vary_protocol
from finevox.training.cache import CachedCase
from finevox.training.recipe import Augmentation

_KNOTS = (4, 4, 4)


@dataclass(frozen=True)
class Cut:
    """The random choices behind one patch.

    Attributes:
        corner: Where the patch starts in the case, before any warp.
        warp: 3 x 3, from the patch's voxels to the case's, about the patch's centre.
        shifts: (3, knots, knots, knots) voxels of elastic displacement, on top of the warp.
    """

    case: CachedCase
    corner: Array
    warp: Array | None = None
    shifts: Array | None = None
    flips: tuple[int, ...] = ()


class Sampler:
    """Batches depend on their seed alone, so a resumed run needs no saved random state."""

    def __init__(
        self, cases: Sequence[CachedCase], plan: Plan, settings: Augmentation, device: torch.device
    ) -> None:
        self.cases, self.plan, self.settings, self.device = cases, plan, settings, device
        self.patch = np.array(plan.patch)
        self.mirror_axes = [axis for axis in settings.mirror if axis not in plan.sided_axes]
        axes = [torch.arange(length, device=device) - (length - 1) / 2 for length in plan.patch]
        self.offsets = torch.stack(torch.meshgrid(axes, indexing="ij"), dim=-1)

    def batch(self, *seed: int, part: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """Images (batch, channels, X, Y, Z) and their classes (batch, X, Y, Z), or a part."""
        patches = []
        for index in range(self.plan.batch)[part]:
            random = np.random.default_rng((*seed, index))
            image, classes = self.cut(self.draw(random))
            image, classes = vary_protocol(image, classes, self.plan, self.settings, random)
            patches.append((vary_intensity(image, self.settings, random), classes))
        images, labels = (torch.stack(each) for each in zip(*patches, strict=True))
        return images.movedim(-1, 1), labels

    def draw(self, random: np.random.Generator) -> Cut:
        case = self.cases[int(random.integers(len(self.cases)))]
        shape = np.array(case.classes.shape)
        spare = shape - self.patch
        # Patches overhang a little, or the scan's edges would hardly be seen.
        overhang = self.patch // 16
        lowest, highest = np.minimum(spare, 0) - overhang, np.maximum(spare, 0) + overhang
        corner = random.integers(lowest, highest + 1)
        if len(case.anchors) and random.random() < self.settings.foreground:
            anchor = np.unravel_index(random.choice(random.choice(case.anchors)), shape)
            place = (random.uniform(0.2, 0.8, 3) * self.patch).astype(int)
            corner = np.clip(anchor - place, lowest, highest)
        warp = self._draw_warp(random) if random.random() < self.settings.warp else None
        shifts = None
        if warp is not None and self.settings.elastic_mm:
            spread = self.settings.elastic_mm / np.reshape(self.plan.spacing_mm, (3, 1, 1, 1))
            shifts = random.normal(size=(3, *_KNOTS)).clip(-2, 2) * spread
        flips = tuple(axis for axis in self.mirror_axes if random.random() < 0.5)
        return Cut(case, corner, warp, shifts, flips)

    def cut(self, cut: Cut) -> tuple[Tensor, Tensor]:
        """An image (X, Y, Z, channels) and its classes."""
        if cut.warp is None:
            image, classes = self._region(cut.case, cut.corner, self.patch)
        else:
            half = (self.patch - 1) / 2
            offsets, reach = self.offsets, half
            if cut.shifts is not None:
                knots = torch.tensor(cut.shifts[None]).to(offsets)
                shifts = functional.interpolate(
                    knots, self.plan.patch, mode="trilinear", align_corners=True
                )
                offsets = offsets + shifts[0].movedim(0, -1)
                reach = half + np.abs(cut.shifts).max(axis=(1, 2, 3))
            margin = np.ceil(np.abs(cut.warp) @ reach - half).astype(int) + 1
            size = self.patch + 2 * margin
            image, classes = self._region(cut.case, cut.corner - margin, size)
            # grid_sample wants (z, y, x) between -1 and 1.
            to_grid = torch.tensor((cut.warp * 2 / size[:, None])[::-1].T.copy()).to(image)
            grid = offsets @ to_grid
            image = _sample(image, grid, "bilinear")
            classes = _sample(classes[..., None].float(), grid, "nearest")[..., 0].byte()
        return (image.flip(cut.flips), classes.flip(cut.flips)) if cut.flips else (image, classes)

    def _draw_warp(self, random: np.random.Generator) -> Array:
        spacing = np.array(self.plan.spacing_mm)
        angles = random.uniform(-1, 1, 3) * self.settings.rotation_degrees
        extent = spacing * self.patch
        if spacing.max() > 3 * spacing.min() or extent.max() > 4 * extent.min():
            # Tilting thick slices or a thin slab would mostly show interpolation and padding.
            angles *= np.arange(3) == np.argmin(self.patch)
        rotation = Rotation.from_rotvec(angles, degrees=True).as_matrix()
        zoom = 1 + random.uniform(-1, 1) * self.settings.scale
        return zoom * rotation * spacing / spacing[:, None]

    def _region(self, case: CachedCase, corner: Array, size: Array) -> tuple[Tensor, Tensor]:
        start = np.clip(corner, 0, case.classes.shape)
        stop = np.clip(corner + size, start, case.classes.shape)
        inside = tuple(map(slice, start, stop))
        place = tuple(map(slice, start - corner, stop - corner))
        image = case.darkest.expand(*size, -1).clone()
        classes = torch.zeros(tuple(size), dtype=torch.uint8, device=self.device)
        image[place], classes[place] = case.image[inside], case.classes[inside]
        return image, classes


def _sample(values: Tensor, grid: Tensor, mode: str) -> Tensor:
    """Look up (X, Y, Z, channels) at `grid`. Two halves, as CPU threads share work by batch."""
    halves = 2 - len(grid) % 2
    source = values.movedim(-1, 0).expand(halves, -1, -1, -1, -1)
    grid = grid.unflatten(0, (halves, -1))
    sampled = functional.grid_sample(source, grid, mode, align_corners=False)
    return sampled.movedim(1, -1).flatten(0, 1)
