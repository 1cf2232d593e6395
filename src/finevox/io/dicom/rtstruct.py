"""RTSTRUCT: contours on the slices of a series. A contour inside another is a hole."""

from collections import defaultdict
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from finevox.errors import InputError
from finevox.geometry import Array
from finevox.io.dicom import contours, derived
from finevox.io.dicom.instances import Instance, decimals, faults_named
from finevox.io.dicom.stack import Stack
from finevox.io.options import ReadOptions
from finevox.io.structures import Structure, describe_values, flatten, structures_of
from finevox.labels import holds
from finevox.volume import Source, Volume

_DETACHED_STUDY = "1.2.840.10008.3.1.2.3.1"


def read(instance: Instance, reference: Volume, options: ReadOptions) -> Volume:
    path = instance.node.path
    with faults_named(path):
        drawn = {int(item.ReferencedROINumber): item for item in instance.header.ROIContourSequence}
        outlines = {number: _outlines(item) for number, item in drawn.items()}
        stack = Stack.behind(reference, _axes([each for own in outlines.values() for each in own]))
        placed = (
            stack.slice_at(stack.to_voxels(points)[:, 2])
            for own in outlines.values()
            for points in own
        )
        used = {index for index in placed if index is not None}
        uids = instance.uids_in("ReferencedFrameOfReferenceSequence")
        uids |= instance.uids_in("StructureSetROISequence")
        stack.require_source_of(instance, uids, used, reference.name)

        def inside(name: str, number: int) -> Array:
            polygons = defaultdict(list)
            for points in map(stack.to_voxels, outlines.get(number, [])):
                if (index := stack.slice_at(points[:, 2])) is None:
                    raise InputError(
                        f"{path}: '{name}' has contours on slices that {reference.name} lacks. "
                        "Name the series that it was drawn on with --reference."
                    )
                polygons[index].append(points[:, :2])
            slices = np.zeros((len(stack.positions), *stack.grid.shape[1::-1]), bool)
            for index, own in polygons.items():
                slices[index] = contours.fill(own, slices.shape[1:])
            return stack.labels_on_grid(slices)

        structures = []
        for (name, number), item in zip(
            structure_values(instance), _regions(instance), strict=True
        ):
            rgb = [int(part) for part in drawn.get(number, Dataset()).get("ROIDisplayColor") or ()]
            colour = (rgb[0], rgb[1], rgb[2]) if len(rgb) == 3 else None
            description = item.get("ROIDescription") or ""
            structures.append(
                Structure(name, number, partial(inside, name, number), colour, description)
            )
    return flatten(structures, stack.grid, Source(path, "rtstruct", stack), options)


def structure_values(instance: Instance) -> list[tuple[str, int]]:
    return [
        (item.get("ROIName") or str(item.ROINumber), int(item.ROINumber))
        for item in _regions(instance)
    ]


def write(mask: Volume, path: Path, reference: Volume) -> None:
    stack = derived.source_stack(reference)
    slices, headers = (
        derived.on_source_slices(mask, reference, stack),
        derived.repaired_headers(stack),
    )
    first, now = headers[stack.frames[0].instance], datetime.now()

    def image(index: int) -> Dataset:
        frame = stack.frames[index]
        header = headers[frame.instance]
        number = {"ReferencedFrameNumber": frame.index + 1} if "NumberOfFrames" in header else {}
        return _item(
            ReferencedSOPClassUID=header.SOPClassUID,
            ReferencedSOPInstanceUID=header.SOPInstanceUID,
            **number,
        )

    regions, drawings, observations = [], [], []
    for number, (target, colour) in enumerate(structures_of(mask), start=1):
        regions.append(
            _item(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=first.FrameOfReferenceUID,
                ROIName=derived.short_text(target.name),
                ROIDescription=describe_values(target),
                ROIGenerationAlgorithm="AUTOMATIC",
            )
        )
        drawn = [
            _contour(frame.origin + polygon @ frame.steps, image(index))
            for index, frame in enumerate(stack.frames)
            for polygon in contours.trace(holds(slices[index], target.values))
        ]
        sequence = {"ContourSequence": drawn} if drawn else {}
        drawings.append(_item(ReferencedROINumber=number, ROIDisplayColor=list(colour), **sequence))
        observations.append(
            _item(
                ObservationNumber=number,
                ReferencedROINumber=number,
                RTROIInterpretedType="",
                ROIInterpreter="",
            )
        )
    series = _item(
        SeriesInstanceUID=first.SeriesInstanceUID,
        ContourImageSequence=[image(index) for index in range(len(stack.frames))],
    )
    study = _item(
        ReferencedSOPClassUID=_DETACHED_STUDY,
        ReferencedSOPInstanceUID=first.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    copied = (*derived.PATIENT_AND_STUDY, "StudyInstanceUID", "FrameOfReferenceUID")
    result = _item(
        **{keyword: str(first.get(keyword) or "") for keyword in copied},
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="RTSTRUCT",
        SeriesInstanceUID=uid.generate_uid(),
        SeriesNumber=derived.SERIES_NUMBER,
        SeriesDescription=derived.DESCRIPTION,
        InstanceNumber=1,
        OperatorsName="",
        Manufacturer=derived.MAKER,
        SoftwareVersions=derived.software_version(),
        StructureSetLabel=derived.MAKER,
        StructureSetDate=f"{now:%Y%m%d}",
        StructureSetTime=f"{now:%H%M%S}",
        ApprovalStatus="UNAPPROVED",
        ReferencedFrameOfReferenceSequence=[
            _item(FrameOfReferenceUID=first.FrameOfReferenceUID, RTReferencedStudySequence=[study])
        ],
        StructureSetROISequence=regions,
        ROIContourSequence=drawings,
        RTROIObservationsSequence=observations,
    )
    result.file_meta = FileMetaDataset()
    # With explicit VR, a contour could not be longer than 64 KiB.
    result.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    result.save_as(path, enforce_file_format=True)


def _regions(instance: Instance) -> list[Dataset]:
    return list(instance.header.StructureSetROISequence)


def _outlines(drawing: Dataset) -> list[Array]:
    """Closed contours as (points, 3). Points and open lines enclose nothing."""
    closed = (
        c
        for c in drawing.get("ContourSequence") or ()
        if c.ContourGeometricType.startswith("CLOSED")
    )
    outlines = (np.reshape(decimals(contour, "ContourData"), (-1, 3)) for contour in closed)
    return [points for points in outlines if len(points) >= 3]


def _axes(outlines: list[Array]) -> Array | None:
    """Axes of which the last is normal to the contours."""
    if not outlines:
        return None
    centred = np.vstack([points - points.mean(axis=0) for points in outlines[:50]])
    return np.linalg.eigh(centred.T @ centred)[1][:, ::-1]


def _contour(points: Array, image: Dataset) -> Dataset:
    contour = _item(
        ContourImageSequence=[image],
        ContourGeometricType="CLOSED_PLANAR",
        NumberOfContourPoints=len(points),
    )
    # Raw bytes spare pydicom an object for each of what may be a million numbers.
    text = "\\".join(map(repr, points.round(4).ravel().tolist())).encode()
    text += b" " * (len(text) % 2)
    tag = Tag("ContourData")
    contour[tag] = RawDataElement(tag, None, len(text), text, 0, True, True)
    contour.set_original_encoding(True, True, "iso8859")
    return contour


def _item(**values: Any) -> Dataset:
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item
