"""A small and a large input on which nothing was tuned for speed, in the forms that users have."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
import torch
from pydicom import uid
from torch.nn import functional

import finevox

_CASES = 4


@dataclass(frozen=True)
class Inputs:
    """One CT as `scan.nii.gz`, `dicom/` and `dicom.zip`, and a few like it in `dataset/`."""

    folder: Path
    scan: finevox.Volume
    truth: finevox.Volume

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    @classmethod
    def made(cls, data: Path, folder: Path, *, is_large: bool) -> "Inputs":
        """From the last scans of `abdomen`: as they are, or grown to a scanner's own voxels."""
        if not (folder / "dicom.zip").exists():
            for case in finevox.open_dataset(data / "abdomen").cases[-_CASES:]:
                scan, truth = _as_scanned(case.read_image(), case.read_label(), is_large)
                finevox.write(scan, folder / "dataset/images" / f"{case.name}.nii.gz")
                finevox.write(truth, folder / "dataset/labels" / f"{case.name}.nii.gz")
            finevox.write(scan, folder / "scan.nii.gz")
            finevox.write(truth, folder / "truth.nii.gz")
            _write_series(scan, folder / "dicom")
            shutil.make_archive(str(folder / "dicom"), "zip", folder, "dicom")
        return cls(folder, finevox.read(folder / "dicom"), finevox.read(folder / "truth.nii.gz"))


def _as_scanned(
    scan: finevox.Volume, truth: finevox.Volume, is_large: bool
) -> tuple[finevox.Volume, finevox.Volume]:
    extent_mm = np.multiply(scan.grid.shape, scan.spacing_mm)
    shape = (512, 512, 500) if is_large else scan.grid.shape

    def grown(array: np.ndarray, mode: str) -> np.ndarray:
        stored = torch.from_numpy(np.ascontiguousarray(array.T))[None, None]
        return functional.interpolate(stored, shape[::-1], mode=mode)[0, 0].numpy().T

    image = grown(scan.array.astype(np.float32), "trilinear")
    # The copies were clipped at -125 HU. Without noise they would inflate too fast.
    image[image < -124] = -1000
    image += 12 * np.random.default_rng(0).standard_normal(shape[::-1], np.float32).T
    affine = scan.affine @ np.diag([*(extent_mm / shape / scan.spacing_mm), 1])
    return (
        finevox.Volume(image.astype(np.int16), affine),
        finevox.Volume(grown(truth.array, "nearest-exact"), affine, label_names=truth.label_names),
    )


def _write_series(scan: finevox.Volume, folder: Path) -> None:
    folder.mkdir()
    affine, header = np.diag([-1, -1, 1, 1]) @ scan.affine, pydicom.Dataset()
    header.file_meta = pydicom.FileMetaDataset()
    header.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    header.SOPClassUID, header.Modality = uid.CTImageStorage, "CT"
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
        setattr(header, keyword, uid.generate_uid())
    header.ImageOrientationPatient = (affine[:3, :2] / scan.spacing_mm[:2]).T.ravel().tolist()
    header.PixelSpacing = [round(step, 6) for step in scan.spacing_mm[1::-1]]
    header.RescaleSlope, header.RescaleIntercept = 1, -1024
    for index, plane in enumerate(scan.array.T):
        header.ImagePositionPatient = (affine @ [0, 0, index, 1])[:3].round(5).tolist()
        header.set_pixel_data(plane + np.int16(1024), "MONOCHROME2", 16)
        header.save_as(folder / f"{index:04}.dcm", enforce_file_format=True)
