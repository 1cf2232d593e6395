"""Every command and API call on a small and a large input, beside a peer or a floor.

It needs the `abdomen` model that `training.py` leaves in --work.
"""

import itertools
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk
import torch
from monai.inferers import sliding_window_inference
from monai.metrics import compute_hausdorff_distance

import finevox
from finevox.preprocess.frame import Frame
from formats import read_series_with_itk
from fresh_inputs import Inputs
from measuring import best_times, command, parser, program

Work = Callable[[], object]


@dataclass(frozen=True)
class Call:
    api: Work | None = None
    words: Callable[[], list[object]] | None = None
    peer: Work | None = None
    peer_name: str = ""


def file_calls(own: Inputs, new: Callable[[str], Path]) -> dict[str, Call]:
    image, mask = sitk.ReadImage(own / "scan.nii.gz"), replace(own.truth, source=own.scan.source)
    seg, contours = new(".seg.dcm"), new(".rtstruct.dcm")

    def kept(path: Path) -> Path:
        if not path.exists():
            finevox.write(mask, path)
        return path

    def unzipped_for_itk() -> sitk.Image:
        with zipfile.ZipFile(own / "dicom.zip") as archive:
            archive.extractall(folder := new(""))
        return read_series_with_itk(folder / "dicom")

    def beside_itk(api: Work, peer: Work, words: Work | None = None) -> Call:
        return Call(api, words, peer, "SimpleITK")

    calls = {
        "read DICOM": beside_itk(
            partial(finevox.read, own / "dicom"), partial(read_series_with_itk, own / "dicom")
        ),
        "read a DICOM zip": beside_itk(partial(finevox.read, own / "dicom.zip"), unzipped_for_itk),
    }
    for ending in (".nii.gz", ".nrrd", ".mha"):
        theirs = new(ending)
        calls[f"write {ending}"] = beside_itk(
            partial(finevox.write, own.scan, new(ending)),
            partial(sitk.WriteImage, image, theirs, True),
        )
        calls[f"read {ending}"] = beside_itk(
            partial(finevox.read, theirs), partial(sitk.ReadImage, theirs)
        )
    for path in (seg, contours):
        ending = "".join(path.suffixes)
        calls[f"write {ending}"] = Call(partial(finevox.write, mask, path))
        calls[f"read {ending}"] = Call(lambda p=path: finevox.read(kept(p), reference=own.scan))
    return calls | {
        "convert": beside_itk(
            lambda: finevox.convert(own / "dicom", new(".nii.gz")),
            lambda: sitk.WriteImage(read_series_with_itk(own / "dicom"), new(".nii.gz"), True),
            lambda: ["convert", own / "dicom", new(".nii.gz")],
        ),
        "inspect a scan": Call(
            partial(finevox.inspect, own / "dicom"), lambda: ["inspect", own / "dicom"]
        ),
        "open_dataset": Call(partial(finevox.open_dataset, own / "dataset")),
        "inspect a dataset": Call(
            partial(finevox.inspect, own / "dataset"), lambda: ["inspect", own / "dataset"]
        ),
    }


def model_calls(own: Inputs, new: Callable[[str], Path], run: Path) -> dict[str, Call]:
    liver, organs = finevox.load_model("liver"), finevox.load_model(run)

    def monai_windows(model: finevox.Model) -> torch.Tensor:
        """Our network on MONAI's windows, and the usual way back to the scan's grid."""
        plan, scan = model.info.plan, own.scan.in_memory_order()
        image = Frame.of(scan, plan).image(scan, plan)[None]
        with torch.no_grad():
            logits = sliding_window_inference(
                image, plan.patch, 4, model.members[0].unary, 0.4, "gaussian"
            )
            return torch.nn.functional.interpolate(
                logits, own.truth.grid.shape, mode="trilinear"
            ).argmax(dim=1)

    def predicting(name: object, *flags: str, **options: bool) -> Call:
        return Call(
            lambda: finevox.predict(own / "dicom", name, new(".nii.gz"), **options),
            lambda: ["predict", own / "dicom", "-m", name, "-o", new(".nii.gz"), *flags],
        )

    return {
        "segment, liver": Call(
            partial(liver.segment, own.scan), None, partial(monai_windows, liver), "MONAI"
        ),
        "segment, 13 organs": Call(
            partial(organs.segment, own.scan), None, partial(monai_windows, organs), "MONAI"
        ),
        "probabilities, liver": Call(partial(liver.probabilities, own.scan)),
        "predict, liver": predicting("liver"),
        "predict, 13 organs": predicting(run),
        "predict --tta, liver": predicting("liver", "--tta", tta=True),
        "predict --probabilities, 13 organs": predicting(
            run, "--probabilities", probabilities=True
        ),
    }


def result_calls(own: Inputs, new: Callable[[str], Path], run: Path) -> dict[str, Call]:
    scan, truth, masks, soft = own / "scan.nii.gz", own / "truth.nii.gz", new(""), new(".nii")
    mask = finevox.predict(scan, run, new(".nii.gz"))[0].path
    finevox.write(finevox.load_model("liver").probabilities(own.scan), soft)
    found = finevox.read(mask)

    def monai_hd95() -> None:
        for value in own.truth.label_names:
            pair = (
                torch.from_numpy(np.array(e.array == value))[None, None] for e in (found, own.truth)
            )
            compute_hausdorff_distance(*pair, True, percentile=95, spacing=found.spacing_mm)

    def tuned() -> object:
        if not masks.exists():
            finevox.predict(own / "dataset", run, masks)
        return finevox.tune_crf(own / "dataset", masks)

    def reporting(ending: str) -> Call:
        return Call(
            lambda: finevox.report(scan, mask, new(ending), truth=truth),
            lambda: ["report", scan, mask, "-o", new(ending), "--truth", truth],
        )

    def refining(output: Path) -> Call:
        return Call(
            partial(finevox.refine, scan, output),
            lambda: ["refine", scan, output, "-o", new(".nii.gz")],
        )

    return {
        "volumes_ml": Call(found.volumes_ml),
        "evaluate": Call(
            partial(finevox.evaluate, mask, truth),
            lambda: ["evaluate", mask, truth],
            monai_hd95,
            "MONAI's HD95 alone",
        ),
        "report, .html": reporting(".html"),
        "report, .png": reporting(".png"),
        "refine probabilities, liver": refining(soft),
        "refine a mask, 13 organs": refining(mask),
        "tune_crf": Call(tuned),
    }


def training_calls(own: Inputs, new: Callable[[str], Path]) -> dict[str, Call]:
    dataset, is_large = own / "dataset", own.scan.array.size > 1e7
    image = torch.rand(2, 1, *[96 if is_large else 32] * 3)
    logits, crf = torch.randn(2, 3, *image.shape[2:], requires_grad=True), finevox.DenseCRF(3)
    return {
        "DenseCRF, forward and backward": Call(lambda: crf(logits, 255 * image).sum().backward()),
        "train, 20 steps": Call(
            lambda: finevox.train(dataset, new(""), steps=20),
            lambda: ["train", dataset, "-o", new(""), "--steps", 20],
        ),
        "compare two, 20 steps": Call(
            None, lambda: ["compare", dataset, "-o", new(""), "--steps=20", "--arch=secdc,3d-unet"]
        ),
    }


def calls_without_input(new: Callable[[str], Path]) -> dict[str, Call]:
    return {
        "--help": Call(None, lambda: ["--help"]),
        "load_recipe, recipe": Call(partial(finevox.load_recipe, "gfcn-paper"), lambda: ["recipe"]),
        "load_model": Call(partial(finevox.load_model, "liver")),
        "inspect a model": Call(partial(finevox.inspect, "liver"), lambda: ["inspect", "liver"]),
        "export": Call(
            lambda: finevox.export("liver", new(".onnx")),
            lambda: ["export", "liver", "-o", new(".onnx")],
        ),
        "demo": Call(None, lambda: ["demo", new("")]),
    }


def row(call: Call) -> str:
    """Quick calls count their best of three runs, and slow ones their only one."""
    cells, works = [], [work for work in (call.api, call.peer) if work]
    times = best_times(*works, repeats=1)
    if times and max(times) < 3:
        times = list(map(min, times, best_times(*works, repeats=2)))
    if call.api:
        cells.append(f"API {times[0]:.3f} s")
    if call.words:
        cells.append("command {:.2f} s, {:.2f} GB".format(*command(*call.words(), quiet=True)))
    if call.peer:
        cells.append(f"{call.peer_name} {times[1]:.3f} s: {times[1] / times[0]:.1f}x as long")
    return "; ".join(cells)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", default="", help="the calls whose names hold this")
    options.add_argument("--sizes", nargs="+", default=["none", "small", "large"])
    arguments = options.parse_args()
    run, numbers = arguments.work / "abdomen", itertools.count()
    print(f"import torch: {program(sys.executable, '-c', 'import torch')[0]:.2f} s", flush=True)
    for size in arguments.sizes:
        with TemporaryDirectory() as scratch:

            def new(ending: str, scratch: str = scratch) -> Path:
                return Path(scratch, f"{next(numbers)}{ending}")

            if size == "none":
                calls = calls_without_input(new)
            else:
                own = Inputs.made(arguments.data, arguments.work / size, is_large=size == "large")
                print(f"{size}: {own.scan}", flush=True)
                calls = file_calls(own, new) | model_calls(own, new, run)
                calls |= result_calls(own, new, run) | training_calls(own, new)
            for name, call in calls.items():
                if arguments.only in name:
                    print(f"  {name}: {row(call)}", flush=True)


if __name__ == "__main__":
    main()
