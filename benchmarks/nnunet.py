"""Stock nnU-Net v2, `3d_fullres`, from a virtual environment of its own."""

import argparse
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import finevox
from measuring import program

_NAME = "Dataset001_Peer"


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--nnunet", type=Path, required=True, help="a venv that has nnunetv2")


@dataclass(frozen=True)
class NNUNet:
    venv: Path
    folder: Path
    device: str = "cpu"

    def run(self, tool: str, *arguments: object) -> tuple[float, float]:
        places = {f"nnUNet_{n}": str(self.folder / n) for n in ("raw", "preprocessed", "results")}
        return program(self.venv / "bin" / tool, *arguments, environment=places)

    def prepare(self, dataset: finevox.Dataset, *, plan_only: bool = False) -> float:
        """The seconds of its own planning and preprocessing. Converting files is not counted."""
        raw = self.folder / "raw" / _NAME
        for case in dataset.cases:
            write_channels(scan := case.read_image(), raw / "imagesTr", case.name)
            labels = finevox.Volume(case.read_label(scan).array, scan.affine)
            finevox.write(labels, raw / "labelsTr" / f"{case.name}.nii.gz")
        description = {
            "channel_names": dict(enumerate(dataset.channel_names)),
            "labels": {"background": 0} | {n: v for v, n in dataset.label_names.items() if v},
            "numTraining": len(dataset.cases),
            "file_ending": ".nii.gz",
        }
        (raw / "dataset.json").write_text(json.dumps(description))
        options = ["-d", 1, "-c", "3d_fullres", "-np", 2, "-npfp", 2, *["--no_pp"] * plan_only]
        seconds, _ = self.run("nnUNetv2_plan_and_preprocess", *options)
        shutil.copyfile(
            dataset.splits_path, self.folder / "preprocessed" / _NAME / "splits_final.json"
        )
        return seconds

    def train(self, steps: int) -> tuple[float, Path]:
        """Seconds with validation, and the folder of the validation masks. 0 steps only saves."""
        driver = Path(__file__).with_name("nnunet_driver.py")
        seconds, _ = self.run("python", driver, steps, self.device)
        return seconds, next((self.folder / "results" / _NAME).glob("*/fold_0")) / "validation"

    def predict(self, scans: Path, *options: str) -> tuple[float, float]:
        fixed = ["-d", 1, "-c", "3d_fullres", "-f", 0, "-device", self.device, "-npp", 1, "-nps", 1]
        return self.run(
            "nnUNetv2_predict", "-i", scans, "-o", self.folder / "out", *fixed, *options
        )


def write_channels(scan: finevox.Volume, folder: Path, name: str) -> None:
    for index, array in enumerate(scan.channel_arrays):
        finevox.write(finevox.Volume(array, scan.affine), folder / f"{name}_{index:04}.nii.gz")
