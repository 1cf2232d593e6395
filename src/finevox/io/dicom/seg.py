"""DICOM-SEG. Frames are placed by their own positions, so tilt and blank UIDs do no harm."""

import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from finevox.errors import InputError
from finevox.geometry import Array, Box, Grid, bounding_box
from finevox.io.dicom import derived
from finevox.io.dicom.frames import Frame, frames_of
from finevox.io.dicom.instances import Instance, faults_named
from finevox.io.dicom.stack import SAME_PLACE_MM, Stack, depths_mm, normal
from finevox.io.limits import check_shape
from finevox.io.options import LPS_TO_RAS, ReadOptions
from finevox.io.structures import Structure, describe_values, flatten, structures_of
from finevox.labels import holds
from finevox.volume import Colour, Source, Volume


def read(instance: Instance, reference: Volume | None, options: ReadOptions) -> Volume:
    """On the reference's grid or, without one, on a grid that just spans the frames."""
    path, header, frames = instance.node.path, instance.header, frames_of(instance)
    if not frames:
        raise InputError(f"{path}: has no frames with a position in the patient.")
    axes = np.transpose([*frames[0].steps, normal(frames[0])])
    stack = Stack.behind(reference, axes) if reference else _own_stack(frames, path)
    places = [_place(frame, stack, path, reference) for frame in frames]
    if reference:
        uids = instance.uids_in("ReferencedSeriesSequence") | {instance.text("FrameOfReferenceUID")}
        stack.require_source_of(instance, uids, {index for index, *_ in places}, reference.name)
    pixels = cache(instance.read_pixels)

    def inside(number: int) -> Array:
        slices = np.zeros((len(stack.positions), *stack.grid.shape[1::-1]), bool)
        with faults_named(path):
            for frame, (index, window, turn) in zip(frames, places, strict=True):
                if header.SegmentationType == "LABELMAP":
                    plane = pixels()[frame.index] == number
                elif (
                    frame.value("SegmentIdentificationSequence", "ReferencedSegmentNumber")
                    == number
                ):
                    plane = pixels()[frame.index] > header.get("MaximumFractionalValue", 0) / 2
                else:
                    continue
                plane = plane.T if turn[0] else plane
                slices[index][window] |= plane[:: turn[1], :: turn[2]]
        return stack.labels_on_grid(slices)

    with faults_named(path):
        structures = [
            Structure(
                name,
                number,
                partial(inside, number),
                _colour(item),
                item.get("SegmentDescription") or "",
            )
            for (name, number), item in zip(
                structure_values(instance), _segments(instance), strict=True
            )
        ]
    return flatten(structures, stack.grid, Source(path, "dicom-seg", stack), options)


def structure_values(instance: Instance) -> list[tuple[str, int]]:
    return [
        (item.get("SegmentLabel") or str(item.SegmentNumber), item.SegmentNumber)
        for item in _segments(instance)
    ]


def write(mask: Volume, path: Path, reference: Volume) -> None:
    """One segment for each target, so that nested targets overlap."""
    import highdicom as hd
    from pydicom.sr.coding import Code

    stack = derived.source_stack(reference)
    slices, headers = (
        derived.on_source_slices(mask, reference, stack),
        derived.repaired_headers(stack),
    )
    structures = structures_of(mask)
    first = stack.frames[0].instance
    if len(headers) == 1:
        # A multi-frame source wants its frames in their stored order, all of them.
        stored = np.zeros((int(first.header.NumberOfFrames), *slices.shape[1:]), slices.dtype)
        stored[[frame.index for frame in stack.frames]] = slices
        slices = stored
    values = [value for target, _ in structures for value in target.values]
    if len(values) > len(set(values)):
        pixels = np.stack([holds(slices, target.values) for target, _ in structures], axis=3)
    else:
        pixels = np.zeros(slices.shape, np.uint8 if len(structures) < 256 else np.uint16)
        box = bounding_box(slices) or ()
        for number, (target, _) in enumerate(structures, start=1):
            pixels[box][holds(slices[box], target.values)] = number
    tissue = Code("85756007", "SCT", "Tissue")
    algorithm = hd.AlgorithmIdentificationSequence(
        derived.MAKER, Code("123110", "DCM", "Artificial Intelligence"), derived.software_version()
    )
    segments = []
    for number, (target, colour) in enumerate(structures, start=1):
        segment = hd.seg.SegmentDescription(
            number,
            derived.short_text(target.name),
            tissue,
            tissue,
            "AUTOMATIC",
            algorithm,
            display_color=hd.color.CIELabColor.from_rgb(*colour),
        )
        segment.SegmentDescription = describe_values(target)
        segments.append(segment)
    with warnings.catch_warnings(action="ignore"), faults_named(reference.name):
        segmentation = hd.seg.Segmentation(
            source_images=list(headers.values()),
            pixel_array=pixels,
            segmentation_type="BINARY",
            segment_descriptions=segments,
            series_instance_uid=uid.generate_uid(),
            series_number=derived.SERIES_NUMBER,
            sop_instance_uid=uid.generate_uid(),
            instance_number=1,
            manufacturer=derived.MAKER,
            manufacturer_model_name=derived.MAKER,
            software_versions=derived.software_version(),
            device_serial_number="0",
            series_description=derived.DESCRIPTION,
            content_label="SEGMENTATION",
            specific_character_set="ISO_IR 192",
        )
    segmentation.save_as(path)


def _segments(instance: Instance) -> list[Dataset]:
    return [item for item in instance.header.SegmentSequence if item.SegmentNumber != 0]


def _colour(segment: Dataset) -> Colour | None:
    if not (stored := segment.get("RecommendedDisplayCIELabValue")):
        return None
    from highdicom.color import CIELabColor

    return CIELabColor.from_dicom_value(stored).to_rgb(clip=True)


def _own_stack(frames: list[Frame], path: Path) -> Stack:
    """Empty frames are left out of a SEG, so the step is the stated one or the shortest."""
    depths = depths_mm(frames)
    first, last = frames[depths.argmin()], frames[depths.argmax()]
    gaps = np.diff(np.sort(depths))
    gaps = gaps[gaps > SAME_PLACE_MM]
    stated = [
        first.value("PixelMeasuresSequence", key)
        for key in ("SpacingBetweenSlices", "SliceThickness")
    ]
    step_mm = abs(float(next(filter(None, stated), 1)))
    if len(gaps) and (
        not stated[0] or np.abs(gaps / step_mm - np.rint(gaps / step_mm)).max() > 0.05
    ):
        step_mm = gaps.min()
    steps = round(np.ptp(depths) / step_mm)
    across = (last.origin - first.origin) / steps if steps else step_mm * normal(first)
    affine = np.eye(4)
    affine[:3] = np.transpose([*first.steps, across, first.origin])
    check_shape(path, (*first.shape, steps + 1))
    return Stack(Grid((*first.shape, steps + 1), LPS_TO_RAS @ affine), np.arange(steps + 1.0))


def _place(
    frame: Frame, stack: Stack, path: Path, reference: Volume | None
) -> tuple[int, Box, tuple[int, int, int]]:
    """A frame's slice, its window (rows, columns) there, and its transposition and two flips."""
    spans = frame.steps * (np.array(frame.shape)[:, None] - 1)
    corners = stack.to_voxels(frame.origin + np.vstack([np.zeros(3), spans]))
    whole = np.rint(corners[:, :2]).astype(int)
    along_row, along_column = whole[1:] - whole[0]
    index, low, high = stack.slice_at(corners[:, 2]), whole.min(axis=0), whole.max(axis=0)
    is_transposed = bool(along_row[1])
    if (
        index is None
        or np.abs(corners[:, :2] - whole).max() > 0.25
        or tuple(high - low + 1) != frame.shape[:: -1 if is_transposed else 1]
        or low.min() < 0
        or (high >= stack.grid.shape[:2]).any()
    ):
        where = f"the slices of {reference.name}" if reference else "one even grid"
        raise InputError(
            f"{path}: its frames do not lie on {where}. Name its own series with --reference."
        )
    forward = np.where(along_row + along_column < 0, -1, 1).tolist()
    window = slice(low[1], high[1] + 1), slice(low[0], high[0] + 1)
    return index, window, (is_transposed, forward[1], forward[0])
