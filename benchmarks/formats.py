"""Reading and writing a 512 x 512 x 119 CT beside SimpleITK, and refusing a huge header."""

import shutil
import zipfile
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import pydicom
import SimpleITK as sitk
from isal import igzip

import finevox
from measuring import best_times, parser


def read_series_with_itk(folder: Path) -> sitk.Image:
    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder)))
    return reader.Execute()


def main() -> None:
    arguments = parser(__doc__).parse_args()
    with TemporaryDirectory() as name:
        folder = Path(name)
        shutil.unpack_archive(arguments.data / "native/3Dircadb1.17/PATIENT_DICOM.zip", folder)
        series = folder / "PATIENT_DICOM"
        scan, image = finevox.read(series), read_series_with_itk(series)
        jobs = {
            "read a DICOM series": (
                lambda: finevox.read(series),
                lambda: read_series_with_itk(series),
            )
        }
        for ending in (".nii.gz", ".nrrd", ".mha"):
            ours, theirs = folder / f"ours{ending}", folder / f"theirs{ending}"
            jobs[f"write {ending}"] = (
                lambda path=ours: finevox.write(scan, path),
                lambda path=theirs: sitk.WriteImage(image, path, useCompression=True),
            )
            jobs[f"read {ending}"] = (
                lambda path=theirs: finevox.read(path),
                lambda path=theirs: sitk.ReadImage(path),
            )
        for job, pair in jobs.items():
            own, peer = best_times(*pair, repeats=3)
            print(f"{job}: finevox {own:.3f} s, SimpleITK {peer:.3f} s: {peer / own:.1f}x as fast")

        def decode() -> None:
            for path in series.iterdir():
                pydicom.dcmread(path).pixel_array  # noqa: B018

        own, floor = best_times(lambda: finevox.read(series), decode)
        print(f"read a DICOM series: {own / floor:.2f}x the time of pydicom's decoding alone")
        packed = (folder / "theirs.nii.gz").read_bytes()

        def inflate() -> None:
            with igzip.open(BytesIO(packed)) as stream:
                while stream.read(1 << 20):
                    pass

        own, floor = best_times(lambda: finevox.read(folder / "theirs.nii.gz"), inflate)
        print(f"read .nii.gz: {own / floor:.2f}x the time of inflating it alone, {floor:.3f} s")
        sizes = [(folder / f"{tool}.nii.gz").stat().st_size / 1e6 for tool in ("ours", "theirs")]
        print(".nii.gz sizes: finevox {:.1f} MB, SimpleITK {:.1f} MB".format(*sizes))
        header = nib.Nifti1Header()
        header.set_data_shape((30000, 30000, 30000))
        (folder / "huge.nii").write_bytes(header.binaryblock + bytes(300))

        with zipfile.ZipFile(folder / "huge.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("slice.dcm", bytes(1000))
            archive.filelist[0].file_size = 1 << 40

        def refuse(name: str) -> None:
            try:
                finevox.read(folder / name)
            except finevox.InputError as error:
                if "limit" not in str(error):
                    raise

        for name in ("huge.nii", "huge.zip"):
            print(f"refuse {name}: {1000 * best_times(partial(refuse, name))[0]:.1f} ms")


if __name__ == "__main__":
    main()
