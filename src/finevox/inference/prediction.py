"""A network's answer for one scan, and its way back to the scan's own grid."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from finevox.crf import Contenders, DenseCRF, refine_undecided, tiles
from finevox.geometry import Array, Box, Reorientation
from finevox.inference.info import CRFSettings
from finevox.inference.pieces import spread_to
from finevox.preprocess.coding import Coding
from finevox.preprocess.frame import Frame
from finevox.preprocess.intensity import grey_image
from finevox.preprocess.plan import Normalisation
from finevox.preprocess.resize import Resizer
from finevox.volume import Volume


class Probabilities(Protocol):
    """A tensor (outputs, X, Y, Z), or something smaller that gives the same slices."""

    @property
    def device(self) -> torch.device: ...
    @property
    def nbytes(self) -> int: ...
    def __getitem__(self, index: tuple[slice, ...], /) -> Tensor: ...


@dataclass(frozen=True)
class Prediction:
    """Probabilities stay at the network's size, and are grown one tile at a time.

    Attributes:
        given: The scan, on the axes on which the user has it.
        scan: The same in memory order. All arrays here lie on its axes.
        coarse: (outputs, ...) of `frame.shape`.
        decided: The classes in the frame's box, where they are known already.
    """

    given: Volume
    scan: Volume
    frame: Frame
    coarse: Probabilities
    coding: Coding
    normalisation: tuple[Normalisation, ...]
    decided: Tensor | None = None

    def classes(self, crf: CRFSettings | None = None) -> Array:
        """The class of each voxel of the scan."""
        result = np.zeros(self.scan.grid.shape, np.uint8)
        inside = torch.from_numpy(result)[self.frame.box].copy_(self._classes)
        if refined := self._refined(crf):
            voxels, new = refined[0], self.coding.decide(refined[1]).cpu()
            # A negative weight leaves nothing that smooths.
            if crf and crf.k2 < 0:
                spread_to(inside.numpy(), voxels.numpy(), new.numpy())
            else:
                inside[*voxels] = new
        return result

    def channels(self, crf: CRFSettings | None = None) -> Iterator[Array]:
        """Each output's probabilities on the scan's grid, one after the other."""
        refined = self._refined(crf)
        boxes = list(tiles(self.frame.box_shape, self.coarse.device))
        supports = [self._resizer.support(box) for box in boxes]
        for output in range(self.coding.outputs):
            # NumPy's zeros take no memory until they are written, and most never are.
            result = np.zeros(self.scan.grid.shape, np.float32)
            if outside := output == 0 and not self.coding.nested:
                result.fill(1)
            inside = torch.from_numpy(result)[self.frame.box]
            for box, support in zip(boxes, supports, strict=True):
                near = self.coarse[output : output + 1, *support]
                if (near != float(outside)).any():
                    inside[box] = self._grown(near, support, box)[0].clamp(0, 1)
            if refined:
                inside[*refined[0]] = refined[1][output].cpu()
            yield result

    def as_given(self, array: Array) -> Volume:
        """An array of ours, on the axes of the scan as it was given."""
        back = Reorientation.between(self.scan.affine, self.given.affine)
        return Volume(back.apply(array), self.given.affine, source=self.given.source)

    @cached_property
    def _resizer(self) -> Resizer:
        return Resizer.of(self.frame.shape, self.frame.box_shape)

    def _grown(self, near: Tensor, support: Box, box: Box) -> Tensor:
        is_whole = self.frame.shape == self.frame.box_shape
        return near if is_whole else self._resizer.between(near, support, box)

    def _probabilities_in(self, box: Box) -> Tensor:
        support = self._resizer.support(box)
        return self._grown(self.coarse[:, *support], support, box)

    @cached_property
    def _classes(self) -> Tensor:
        if self.decided is not None:
            return self.decided
        device, nested = self.coarse.device, self.coding.nested
        result = torch.zeros(self.frame.box_shape, dtype=torch.uint8, device=device)
        for box in tiles(result.shape, device):
            # Interpolation makes no new peaks, so a class that stays below the floor cannot win.
            near = self.coarse[:, *(support := self._resizer.support(box))]
            lows, peaks = near.amin(dim=(1, 2, 3)), near.amax(dim=(1, 2, 3))
            floor = 0.5 if nested else max(1 / len(peaks), float(lows.max())) - 1e-6
            rivals = (peaks >= floor).nonzero()[:, 0]
            if nested and len(rivals):
                result[box] = self.coding.decide(self._grown(near, support, box))
            elif len(rivals) > 1:
                winners = self.coding.decide(self._grown(near[rivals], support, box))
                result[box] = (
                    rivals.byte().index_select(0, winners.flatten().int()).view(winners.shape)
                )
            elif len(rivals) == 1:
                result[box] = rivals[0]
        return result

    @cached_property
    def _grey(self) -> Tensor:
        channels = [array[self.frame.box] for array in self.scan.channel_arrays]
        return grey_image(channels, self.normalisation).to(self.coarse.device)

    def _refined(self, settings: CRFSettings | None) -> tuple[Tensor, Tensor | Contenders] | None:
        """The voxels that a CRF has updated, and their probabilities."""
        if not settings or not (settings.k1 or settings.k2):
            return None
        device = self.coarse.device
        crf = DenseCRF(self.coding.outputs, nested=self.coding.nested, **settings.model_dump())
        voxels, probabilities = refine_undecided(
            crf.to(device),
            self._classes,
            torch.from_numpy(self.coding.membership).to(device),
            self._probabilities_in,
            self._grey,
            self.scan.spacing_mm,
        )
        return voxels.cpu(), probabilities
