"""The planes of pixels in a DICOM file, each with its place in the patient."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydicom import Dataset

from finevox.geometry import Array
from finevox.io.dicom.instances import Instance, decimals, faults_named, tag_of
from finevox.io.limits import check_shape


@dataclass(frozen=True, eq=False)
class Frame:
    """One plane of pixels, in LPS millimetres.

    Attributes:
        steps: (2, 3), from one column to the next and from one row to the next.
    """

    instance: Instance
    index: int
    origin: Array
    steps: Array
    slope: float
    intercept: float

    def value(self, group: str, keyword: str) -> Any:
        return _holder(self.instance.header, self.index, group, keyword).get(keyword)

    @property
    def shape(self) -> tuple[int, int]:
        return self.instance.shape[2], self.instance.shape[1]


def frames_of(instance: Instance) -> list[Frame]:
    """The frames that have a place in the patient."""
    header, frames = instance.header, []
    with faults_named(instance.node.path):
        count, rows, _ = instance.shape
        if not rows or (count > 1 and "PerFrameFunctionalGroupsSequence" not in header):
            return []
        check_shape(instance.node.path, instance.shape)
        for index in range(count):
            origin, cosines, spacing, slope, intercept = (
                _numbers(header, index, *where)
                for where in (
                    ("PlanePositionSequence", "ImagePositionPatient"),
                    ("PlaneOrientationSequence", "ImageOrientationPatient"),
                    ("PixelMeasuresSequence", "PixelSpacing"),
                    ("PixelValueTransformationSequence", "RescaleSlope"),
                    ("PixelValueTransformationSequence", "RescaleIntercept"),
                )
            )
            if (len(origin), len(cosines), len(spacing)) == (3, 6, 2):
                # PixelSpacing gives the distance between rows first.
                steps = np.reshape(cosines, (2, 3)) * [[spacing[1]], [spacing[0]]]
                rescale = (*slope, 1)[0] or 1, (*intercept, 0)[0]
                frames.append(Frame(instance, index, np.array(origin), steps, *rescale))
    return frames


def _numbers(header: Dataset, index: int, group: str, keyword: str) -> list[float]:
    return decimals(_holder(header, index, group, keyword), keyword)


def _holder(header: Dataset, index: int, group: str, keyword: str) -> Dataset:
    """The frame's own functional group, else the shared one, else the header itself."""
    if tag_of("PerFrameFunctionalGroupsSequence") in header.keys():  # noqa: SIM118 (much faster)
        for sequence, item in (
            ("PerFrameFunctionalGroupsSequence", index),
            ("SharedFunctionalGroupsSequence", 0),
        ):
            if (
                (items := header.get(sequence))
                and (own := items[item].get(group))
                and keyword in own[0]
            ):
                return own[0]
    return header
