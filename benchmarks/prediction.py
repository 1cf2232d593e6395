"""`finevox predict` with the built-in models, as a whole command, beside `nnUNetv2_predict`."""

import shutil
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import finevox
import nnunet
from measuring import command, parser

JOBS = {
    "liver": ("liver", "native/3Dircadb1.17"),
    "brain-tumour": ("brain", "native/Brats18_CBICA_AQN_1"),
}


def main() -> None:
    options = parser(__doc__)
    nnunet.add_option(options)
    options.add_argument("--mirroring", action="store_true", help="time nnU-Net's default too")
    arguments = options.parse_args()
    for model, (dataset, case) in JOBS.items():
        with TemporaryDirectory() as name:
            folder, scan = Path(name), arguments.data / case
            job = ["predict", scan, "-m", model, "-o", folder / "mask.nii.gz", "--device", "cpu"]
            runs = [command(*job) for _ in range(4)]
            seconds, in_torch = (
                median(each[0] for each in runs[1:]),
                command(*job, "--backend=torch"),
            )
            print(
                f"{model}: first run {runs[0][0]:.2f} s, later {seconds:.2f} s, "
                f"{max(each[1] for each in runs):.2f} GB; in PyTorch {in_torch[0]:.2f} s",
                flush=True,
            )
            for copy in range(8):
                shutil.copytree(scan, folder / "cohort" / f"{copy}" / scan.name)
            inputs = [_as_case(each / scan.name) for each in (folder / "cohort").iterdir()]
            cohort, _ = command("predict", *inputs, "-m", model, "-o", folder / "masks")
            print(f"{model}: {(cohort - seconds) / 7:.2f} s for each further case", flush=True)
            peer = nnunet.NNUNet(arguments.nnunet, folder)
            peer.prepare(finevox.open_dataset(arguments.data / dataset), plan_only=True)
            peer.train(steps=0)
            nnunet.write_channels(finevox.read(scan), folder / "in", "case")
            for flags in [["--disable_tta"], []][: 1 + arguments.mirroring]:
                theirs, memory_gb = peer.predict(folder / "in", *flags)
                print(
                    f"{model}: nnU-Net {flags} {theirs:.1f} s, {memory_gb:.2f} GB: "
                    f"{theirs / seconds:.1f}x as long",
                    flush=True,
                )


def _as_case(copy: Path) -> Path:
    """A copy of a case, under the name of its parent folder."""
    name = copy.parent.name
    if (series := copy / "PATIENT_DICOM.zip").exists():
        return series.rename(copy / f"{name}.zip")
    for file in list(copy.iterdir()):
        file.rename(copy / file.name.replace(copy.name, name))
    return copy


if __name__ == "__main__":
    main()
