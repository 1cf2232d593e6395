"""A network's answer for one scan, and its way back to the scan's own grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from finevox.crf import DenseCRF, tiles
from finevox.geometry import Array, Box
from finevox.inference.chunks import Likeliest
from finevox.inference.info import CRFSettings
from finevox.preprocess.coding import Coding
from finevox.preprocess.frame import Frame
from finevox.preprocess.intensity import grey_image
from finevox.preprocess.plan import Normalisation
from finevox.preprocess.resize import Resizer
from finevox.volume import Volume


@dataclass(frozen=True)
class Prediction:
    """Probabilities stay at the network's size, and are grown one tile at a time.

    Attributes:
        coarse: (outputs, ...) of `frame.shape`.
    """

    scan: Volume
    frame: Frame
    coarse: Tensor | Likeliest
    coding: Coding
    normalisation: tuple[Normalisation, ...]

    def classes(self, crf: CRFSettings | None = None) -> Array:
        """The class of each voxel of the scan."""
        result = np.zeros(self.scan.grid.shape, np.uint8)
        inside = torch.from_numpy(result)[self.frame.box].copy_(self._classes)
        if crf and crf.k1 + crf.k2:
            voxels, probabilities = self._refined(crf)
            inside[tuple(voxels.cpu())] = self.coding.decide(probabilities).cpu()
        return result

    def probabilities(self, crf: CRFSettings | None = None) -> Array:
        """(X, Y, Z, outputs) on the scan's grid."""
        result = torch.zeros(self.coding.outputs, *self.scan.grid.shape)
        result[0] = 0 if self.coding.nested else 1
        inside = result[:, *self.frame.box]
        for box in tiles(self.frame.box_shape, self.coarse.device):
            inside[:, *box] = self._probabilities_in(box).clamp(0, 1)
        if crf and crf.k1 + crf.k2:
            voxels, probabilities = self._refined(crf)
            inside[:, *voxels.cpu()] = probabilities.cpu()
        return result.movedim(0, -1).numpy()

    @cached_property
    def _resizer(self) -> Resizer:
        return Resizer(self.frame.shape, self.frame.box_shape)

    def _probabilities_in(self, box: Box, outputs: Tensor | slice = slice(None)) -> Tensor:
        if self.frame.shape == self.frame.box_shape:
            return self.coarse[:, *box][outputs]
        support = self._resizer.support(box)
        return self._resizer.between(self.coarse[:, *support][outputs], support, box)

    @cached_property
    def _classes(self) -> Tensor:
        device, nested = self.coarse.device, self.coding.nested
        result = torch.zeros(self.frame.box_shape, dtype=torch.uint8, device=device)
        for box in tiles(result.shape, device):
            # Interpolation makes no new peaks, so a class that stays below the floor cannot win.
            near = self.coarse[:, *self._resizer.support(box)]
            lows, peaks = near.amin(dim=(1, 2, 3)), near.amax(dim=(1, 2, 3))
            floor = 0.5 if nested else max(1 / len(peaks), float(lows.max())) - 1e-6
            rivals = (peaks >= floor).nonzero()[:, 0]
            if nested and len(rivals):
                result[box] = self.coding.decide(self._probabilities_in(box))
            elif len(rivals) > 1:
                winners = self.coding.decide(self._probabilities_in(box, rivals))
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

    def _refined(self, settings: CRFSettings) -> tuple[Tensor, Tensor]:
        device = self.coarse.device
        crf = DenseCRF(self.coding.outputs, nested=self.coding.nested, **settings.model_dump())
        return crf.to(device).refine_undecided(
            self._classes,
            torch.from_numpy(self.coding.membership).to(device),
            self._probabilities_in,
            self._grey,
            self.scan.spacing_mm,
        )
