"""Sorting DICOM files into series, and choosing the one to read."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from pydicom.uid import CTImageStorage, MRImageStorage

from finevox.errors import InputError
from finevox.io.dicom.frames import Frame, frames_of
from finevox.io.dicom.instances import Instance, faults_named
from finevox.io.dicom.stack import SAME_PLACE_MM, depths_mm, normal
from finevox.io.names import LABEL_MODALITIES
from finevox.io.tree import Node
from finevox.parallel import map_ahead

# What may tell apart the volumes of one series: (functional group, attribute).
_VOLUME_KEYS = (
    ("MRImageFrameTypeSequence", "FrameType"),
    ("", "ImageType"),
    ("MREchoSequence", "EffectiveEchoTime"),
    ("", "EchoTime"),
    ("FrameContentSequence", "TemporalPositionIndex"),
    ("", "TemporalPositionIdentifier"),
    ("MRDiffusionSequence", "DiffusionBValue"),
    ("", "AcquisitionNumber"),
)


@dataclass(frozen=True)
class Series:
    """Parallel slices of one size. `key` is what `--series` takes."""

    key: str
    frames: list[Frame]

    def text(self, keyword: str) -> str:
        return self.frames[0].instance.text(keyword)

    def __str__(self) -> str:
        first, depths = self.frames[0], depths_mm(self.frames)
        plane = ("sagittal", "coronal", "axial")[int(np.abs(normal(first)).argmax())]
        gap_mm = np.median(np.diff(np.sort(depths)))
        description = self.text("SeriesDescription")
        return (
            f"{self.key}: {self.text('Modality')}, {len(depths)} {plane} slices of "
            f"{first.shape[0]} x {first.shape[1]}, {gap_mm:.3g} mm apart"
            f"{f', {description!r}' if description else ''}, in {first.instance.node.path.parent}"
        )


def read_instances(node: Node) -> list[Instance]:
    files = list(node.files())
    node.check_unpacked_size(files)
    files = [file for file in files if file.path.name.upper() != "DICOMDIR"]
    # Parsing holds the interpreter, so threads only pay where there is inflating to do.
    mapped = map if all(file.on_disk for file in files) else map_ahead
    return list(filter(None, mapped(Instance.read, files)))


def list_series(instances: Iterable[Instance]) -> list[Series]:
    """Every volume among the files. Scouts, single pictures and other objects are left out."""
    frames, seen = [], set()
    for instance in instances:
        with faults_named(instance.node.path):
            own = frames_of(instance) if _is_slice(instance) else []
            if not own and _should_be_slice(instance):
                raise EOFError("its header ends early")
            # A second copy of a file is the same slice.
            identity = (
                instance.text("SOPInstanceUID") or id(instance),
                own and own[0].origin.tobytes(),
            )
            if own and identity not in seen:
                seen.add(identity)
                frames += own
    groups = _parallel_groups(frames, by_uid=True)
    # Some anonymisers give each slice a series of its own.
    lone = [group[0] for group in groups if len(group) == 1]
    groups += _parallel_groups(lone, by_uid=False) if len(lone) == len(frames) else []
    volumes = [volume for group in groups for volume in _volumes(group) if len(volume) > 1]
    numbers = [volume[0].instance.text("SeriesNumber") or "0" for volume in volumes]
    repeats = {number: count(1) for number, times in Counter(numbers).items() if times > 1}
    return [
        Series(f"{number}.{next(repeats[number])}" if number in repeats else number, volume)
        for number, volume in zip(numbers, volumes, strict=True)
    ]


def choose_series(found: Sequence[Series], wanted: str | None, name: object) -> Series:
    if not found:
        raise InputError(f"{name}: holds no DICOM series with two or more parallel slices.")
    matching = [
        series
        for series in found
        if wanted in (None, series.key, series.text("SeriesInstanceUID"))
        or str(wanted).casefold() == series.text("SeriesDescription").casefold()
    ]
    if len(matching) == 1:
        return matching[0]
    fault = f"holds {len(matching)} series" if matching else f"has no series '{wanted}'"
    listed = "\n".join(f"  {series}" for series in matching or found)
    raise InputError(f"{name}: {fault}. Choose one with --series:\n{listed}")


def _is_slice(instance: Instance) -> bool:
    return (
        instance.text("Modality") not in (*LABEL_MODALITIES, "RTDOSE")
        and "LOCALIZER" not in instance.text("ImageType")
        and instance.short("SamplesPerPixel") in (1, None)
    )


def _should_be_slice(instance: Instance) -> bool:
    """A CT or MR image whose header stops short would otherwise vanish from its series."""
    kind = instance.header.file_meta.get("MediaStorageSOPClassUID")
    return kind in (CTImageStorage, MRImageStorage) and "BitsAllocated" not in instance.header


def _parallel_groups(frames: Iterable[Frame], *, by_uid: bool) -> list[list[Frame]]:
    groups: dict[Hashable, list[list[Frame]]] = {}
    for frame in frames:
        instance = frame.instance
        series = (by_uid and instance.text("SeriesInstanceUID")) or (
            instance.node.path.parent,
            *map(instance.text, ("SeriesNumber", "SeriesDescription", "Modality", "PatientID")),
        )
        alike = groups.setdefault((series, frame.shape), [])
        for group in alike:
            # Rounding may move the far corner by a fraction of a pixel, and no more.
            if (
                np.abs(group[0].steps - frame.steps).max() * max(frame.shape)
                < 0.25 * np.abs(frame.steps).max()
            ):
                group.append(frame)
                break
        else:
            alike.append([frame])
    return [group for alike in groups.values() for group in alike]


def _volumes(frames: list[Frame]) -> list[list[Frame]]:
    """Split echoes, phases and the like, which share positions or cover the same range."""
    if len(frames) < 2:
        return [frames]
    repeats = np.diff(np.sort(depths_mm(frames))).min() < SAME_PLACE_MM
    # MR takes odd and even slices of one volume in separate acquisitions. CT does not.
    is_ct = frames[0].instance.text("Modality") == "CT"
    for where in _VOLUME_KEYS if repeats else _VOLUME_KEYS[-1:] * is_ct:
        parts: dict[str, list[Frame]] = {}
        for frame in frames:
            key = str(frame.value(*where)) if where[0] else frame.instance.text(where[1])
            parts.setdefault(key, []).append(frame)
        if len(parts) > 1 and min(map(len, parts.values())) > 1:
            spans = sum(np.ptp(depths_mm(part)) for part in parts.values())
            if repeats or spans > 1.3 * np.ptp(depths_mm(frames)):
                return [volume for _, part in sorted(parts.items()) for volume in _volumes(part)]
    return [frames]
