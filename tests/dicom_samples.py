"""DICOM files written with pydicom alone, from the standard's image-plane formula."""

import imagecodecs
import numpy as np
from pydicom import Dataset, FileMetaDataset, encaps, uid

PATIENT = "Secret^Patient"
_ENCODERS = {
    uid.JPEGLosslessSV1: lambda pixels: imagecodecs.jpeg8_encode(
        pixels.view(np.uint16), lossless=True, predictor=1, bitspersample=16
    ),
    uid.JPEGLSLossless: lambda pixels: imagecodecs.jpegls_encode(pixels.view(np.uint16)),
    uid.JPEG2000Lossless: lambda pixels: imagecodecs.jpeg2k_encode(
        pixels, level=0, codecformat="j2k"
    ),
}


def item(**values):
    result = Dataset()
    result.update(values)
    return result


def _decimals(values):
    return [f"{value:.9g}" for value in values]


def _plane(volume, position):
    lps = np.diag([-1, -1, 1, 1]) @ volume.affine
    spacing = volume.spacing_mm
    return {
        "ImagePositionPatient": _decimals((lps @ [0, 0, position, 1])[:3]),
        "ImageOrientationPatient": _decimals([*lps[:3, 0] / spacing[0], *lps[:3, 1] / spacing[1]]),
        "PixelSpacing": _decimals([spacing[1], spacing[0]]),
    }


def _image(pixels, shared, **values):
    header = item(
        SOPClassUID=uid.CTImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="CT",
        ImageType=["ORIGINAL", "PRIMARY", "AXIAL"],
        PatientName=PATIENT,
        PatientID="4711",
        StudyID="1",
        StudyDate="20200101",
        StudyTime="120000",
        SeriesNumber=2,
        SliceThickness=9.9,
        Rows=pixels.shape[-2],
        Columns=pixels.shape[-1],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=8 * pixels.itemsize,
        BitsStored=8 * pixels.itemsize,
        HighBit=8 * pixels.itemsize - 1,
        PixelRepresentation=int(pixels.dtype.kind == "i"),
        PixelData=pixels.tobytes(),
    )
    header.update(shared | values)
    header.file_meta = FileMetaDataset()
    header.file_meta.MediaStorageSOPClassUID = uid.CTImageStorage
    header.file_meta.MediaStorageSOPInstanceUID = uid.generate_uid()
    header.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    header.preamble = bytes(128)
    return header


def _uids():
    keywords = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    return {keyword: uid.generate_uid() for keyword in keywords}


def write_series(
    folder,
    volume,
    *,
    slices=None,
    syntax=uid.ExplicitVRLittleEndian,
    name=None,
    each=None,
    **values,
):
    """By default the files have no ending, and names that are not in the order of the slices."""
    folder.mkdir(parents=True, exist_ok=True)
    shared = _uids()
    for index in range(volume.grid.shape[2]) if slices is None else slices:
        pixels = np.ascontiguousarray(volume.array[:, :, index].T)
        own = _plane(volume, index) | {"InstanceNumber": index + 1} | values
        header = _image(pixels, shared, **own | (each(index) if each else {}))
        if syntax == uid.RLELossless:
            header.compress(syntax, encoding_plugin="pydicom")
        elif syntax in _ENCODERS:
            header.PixelData = encaps.encapsulate([bytes(_ENCODERS[syntax](pixels))])
            header["PixelData"].VR, header["PixelData"].is_undefined_length = "OB", True
        header.file_meta.TransferSyntaxUID = syntax
        default = f"S{header.SeriesNumber}_{index * 7 % 31}_{index}"
        header.save_as(folder / (name(index) if name else default))
    return folder


def write_enhanced(path, volume):
    """Frames are stored in reverse, with their geometry in functional groups."""
    order = list(range(volume.grid.shape[2]))[::-1]
    planes = [_plane(volume, index) for index in order]
    shared = item(
        PlaneOrientationSequence=[
            item(ImageOrientationPatient=planes[0]["ImageOrientationPatient"])
        ],
        PixelMeasuresSequence=[item(PixelSpacing=planes[0]["PixelSpacing"], SliceThickness=1)],
        PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1000)],
    )
    header = _image(
        np.ascontiguousarray(volume.array.T[order] + 1000),
        _uids(),
        SOPClassUID=uid.EnhancedCTImageStorage,
        NumberOfFrames=len(order),
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=[
            item(PlanePositionSequence=[item(ImagePositionPatient=plane["ImagePositionPatient"])])
            for plane in planes
        ],
    )
    header.save_as(path, enforce_file_format=True)
    return path
