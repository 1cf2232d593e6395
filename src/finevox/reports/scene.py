"""What a picture or a viewer shows: a scan, its structures, and perhaps their truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from finevox.geometry import Array, Box, Grid, Reorientation, bounding_box, joint_box
from finevox.io.structures import colour_of, structures_of
from finevox.labels import holds
from finevox.metrics.matching import Match
from finevox.modality import content_box, has_signal, is_ct
from finevox.volume import Colour, Volume

CT_WINDOWS = {
    "Soft tissue": (-160, 240),
    "Liver": (-15, 185),
    "Lung": (-1000, 200),
    "Bone": (-500, 1300),
    "Brain": (0, 80),
}
_SAMPLE_LENGTH = 64


@dataclass(frozen=True)
class Shown(Match):
    """A structure, with its label values in the mask and in the truth."""

    colour: Colour


@dataclass(frozen=True)
class Scene:
    """All volumes share one grid, whose axes run right, anterior and superior."""

    grid: Grid
    scan: Volume | None
    mask: Volume | None
    truth: Volume | None
    structures: tuple[Shown, ...]
    ignore_label: int | None = None

    @classmethod
    def of(
        cls,
        scan: Volume | None,
        mask: Volume,
        truth: Volume | None = None,
        matches: Sequence[Match] = (),
        ignore_label: int | None = None,
    ) -> "Scene":
        """`matches` says which labels of `mask` stand for which of `truth`."""
        own = {frozenset(target.values): (target.name, c) for target, c in structures_of(mask)}
        matches = matches or [Match(name, values, values) for values, (name, _) in own.items()]
        structures = tuple(
            Shown(
                match.name,
                match.predicted,
                match.truth,
                own.get(match.predicted, ("", colour_of(mask, min(match.predicted))))[1],
            )
            for match in matches
        )
        first = _upright(scan or mask)
        truth = truth and truth.aligned_to(first)
        return cls(
            first.grid, scan and first, mask.aligned_to(first), truth, structures, ignore_label
        )

    @classmethod
    def of_scan(cls, scan: Volume) -> "Scene":
        scan = _upright(scan)
        return cls(scan.grid, scan, None, None, ())

    @cached_property
    def outermost_first(self) -> list[tuple[int, Shown]]:
        """Each structure after its class, which counts from 1."""
        return sorted(enumerate(self.structures, start=1), key=lambda item: -len(item[1].predicted))

    def classes(self, box: Box, *, true: bool = False) -> Array:
        """The class of each voxel's innermost structure, in a box of the mask or the truth."""
        volume = self.truth if true else self.mask
        if volume is None:
            return np.zeros_like(np.broadcast_to(np.uint16(0), self.grid.shape)[box])
        labels = np.array(volume.array[box])
        result = np.zeros_like(labels, np.uint16)
        for own, structure in self.outermost_first:
            result[holds(labels, structure.truth if true else structure.predicted)] = own
        if true and self.ignore_label is not None:
            # Where nobody labelled, the mask cannot be wrong.
            return np.where(labels == self.ignore_label, self.classes(box), result)
        return result

    @property
    def channel_arrays(self) -> list[Array]:
        return self.scan.channel_arrays if self.scan else []

    @cached_property
    def in_hu(self) -> bool:
        return self.scan is not None and is_ct(self.scan)

    @cached_property
    def windows(self) -> list[tuple[float, float]]:
        """For each channel, the values that are black and white at first."""
        if self.in_hu:
            low, high = CT_WINDOWS["Soft tissue"]
            # The air of a CT that was clipped should be black too.
            return [(float(np.clip(self._sample[0].array.min(), low, 0)), high)]
        return [_window(channel) for channel in self._sample[0].channel_arrays]

    @cached_property
    def labelled(self) -> Box | None:
        return joint_box(bounding_box(each.array) for each in (self.mask, self.truth) if each)

    @cached_property
    def view(self) -> Box:
        """Around the body and all labels, without the air."""
        if self.scan is None:
            return self.grid.box
        sample, steps = self._sample
        box = content_box(sample, self.in_hu)
        if self.in_hu:
            # A couch is thin, and does not outlast an erosion.
            dense = sample.channel_arrays[0] > max(sample.array.min(), -300)
            core = dense[:, :-2] & dense[:, 1:-1] & dense[:, 2:]
            box = bounding_box(np.pad(core, ((0, 0), (1, 1), (0, 0))), margin=3) or box
        parts = zip(box, steps, self.grid.shape, strict=True)
        body = tuple(slice(p.start * step, min(p.stop * step, n)) for p, step, n in parts)
        return joint_box([body, self.labelled]) or body

    @cached_property
    def _sample(self) -> tuple[Volume, list[int]]:
        steps = [max(length // _SAMPLE_LENGTH, 1) for length in self.grid.shape]
        array = self.scan.array if self.scan else np.zeros((1, 1, 1))
        thinned = array[*(slice(None, None, step) for step in steps)].astype(np.float32)
        return Volume(np.nan_to_num(thinned, posinf=0, neginf=0), self.grid.affine), steps


def _upright(volume: Volume) -> Volume:
    return volume.reoriented(Reorientation.to_ras(volume.affine))


def _window(channel: Array) -> tuple[float, float]:
    signal = channel[has_signal(channel)]
    low = float(channel.min())
    usual, brightest = np.percentile(signal, (97, 99.97)) if signal.size else (low, low)
    # A bright lesion should keep its texture, but a few vessels must not darken all else.
    high = float(min(brightest, low + 1.6 * (usual - low)))
    return low, high if high > low else low + 1
