"""What DICOM-SEG and RTSTRUCT outputs share: sound copies of the source's headers."""

from copy import deepcopy
from importlib.metadata import version

import numpy as np
from pydicom import Dataset, uid

from finevox.errors import InputError
from finevox.geometry import Array
from finevox.io.dicom.instances import Instance
from finevox.io.dicom.stack import Stack
from finevox.volume import Volume

MAKER = "finevox"
DESCRIPTION = "finevox segmentation (research use only)"
SERIES_NUMBER = 9001
# The standard wants these present, if only empty.
PATIENT_AND_STUDY = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
    "PositionReferenceIndicator",
)


def software_version() -> str:
    return version(MAKER)


def source_stack(reference: Volume) -> Stack:
    stack = Stack.behind(reference)
    if not stack.frames:
        raise InputError(
            f"{reference.name}: is not a DICOM series, and a DICOM output must refer to one. "
            "Name the series with --reference."
        )
    return stack


def on_source_slices(mask: Volume, reference: Volume, stack: Stack) -> Array:
    """The mask as (original slices, rows, columns)."""
    grid = Volume(np.broadcast_to(0, stack.grid.shape), stack.grid.affine, source=reference.source)
    return stack.labels_on_slices(mask.aligned_to(grid).array)


def repaired_headers(stack: Stack) -> dict[Instance, Dataset]:
    """Copies of the headers, with whatever an anonymiser blanked filled in.

    A new UID follows from the series' content, so all outputs for one series agree on it.
    """
    instances = list(dict.fromkeys(frame.instance for frame in stack.frames))
    first = instances[0]
    content = [
        _instance_uid(first),
        first.text("StudyInstanceUID"),
        stack.grid.affine.tobytes().hex(),
    ]
    headers = {}
    for number, instance in enumerate(instances):
        header = headers[instance] = Dataset(
            {tag: deepcopy(item) for tag, item in instance.header.items() if not tag.is_private}
        )
        header.file_meta = deepcopy(instance.header.file_meta)
        is_implicit, is_little = instance.header.original_encoding
        header.set_original_encoding(is_implicit, is_little, instance.header.original_character_set)
        for keyword in PATIENT_AND_STUDY:
            header.setdefault(keyword, "")
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
            setattr(
                header,
                keyword,
                first.text(keyword) or uid.generate_uid(entropy_srcs=[keyword, *content]),
            )
        header.SOPInstanceUID = _instance_uid(instance) or uid.generate_uid(
            entropy_srcs=[str(number), *content]
        )
        header.SOPClassUID = (
            instance.text("SOPClassUID")
            or header.file_meta.get("MediaStorageSOPClassUID")
            or (uid.MRImageStorage if instance.text("Modality") == "MR" else uid.CTImageStorage)
        )
        if not header.get("SliceThickness") and "NumberOfFrames" not in header:
            header.SliceThickness = f"{stack.grid.spacing_mm[2]:.6g}"
    return headers


def short_text(text: str) -> str:
    """As a DICOM long string: one line of up to 64 bytes, without a backslash."""
    return " ".join(text.replace("\\", "/").split()).encode()[:64].decode(errors="ignore")


def _instance_uid(instance: Instance) -> str:
    return (
        instance.text("SOPInstanceUID")
        or instance.header.file_meta.get("MediaStorageSOPInstanceUID")
        or ""
    )
