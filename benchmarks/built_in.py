"""The built-in models' Dice: on validation cases, other hospitals' scans and changed ones."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import finevox
from finevox import Volume
from finevox.geometry import Reorientation, bounding_box
from measuring import parser

Pair = tuple[Volume, Volume]


def pairs(root: Path, *, validation: bool) -> Iterator[Pair]:
    dataset = finevox.open_dataset(root)
    names = json.loads(dataset.splits_path.read_text())[0]["val"] if validation else None
    for case in dataset.cases:
        if names is None or case.name in names:
            scan = case.read_image()
            scan = scan.reoriented(Reorientation.to_ras(scan.affine))
            yield scan, case.read_label(scan)


def thick(scan: Volume, truth: Volume, mm: float) -> Pair:
    """Slices averaged to about `mm`, with the labels of the middle one."""
    count = max(round(mm / scan.spacing_mm[2]), 1)
    length = scan.array.shape[2] // count * count
    array = np.mean([scan.array[:, :, first:length:count] for first in range(count)], axis=0)
    stretch = np.diag([1.0, 1, count, 1])
    stretch[2, 3] = (count - 1) / 2
    affine, labels = scan.affine @ stretch, truth.array[:, :, count // 2 : length : count]
    return replace(scan, array=array, affine=affine), replace(truth, array=labels, affine=affine)


def faded(scan: Volume, truth: Volume) -> Pair:
    """Enhancement between 45 and 250 HU falls to a quarter, and noise of 10 HU is added."""
    hu = scan.array - 0.75 * np.where(scan.array < 250, np.maximum(scan.array - 45, 0), 0)
    return replace(scan, array=hu + np.random.default_rng(0).normal(0, 10, hu.shape)), truth


def part(scan: Volume, truth: Volume, choose: Callable[[int, int], slice]) -> Pair:
    """The slices that `choose` picks, from the first and the last that have liver."""
    liver = bounding_box(truth.array == 6)[2]
    own = choose(liver.start, liver.stop)
    return replace(scan, array=scan.array[:, :, own]), replace(truth, array=truth.array[:, :, own])


def show(title: str, model: finevox.Model, cases: list[Pair], targets: list[str]) -> None:
    scores = [
        finevox.evaluate(model.segment(scan), truth, targets=targets) for scan, truth in cases
    ]
    for target in scores[0].targets:
        dice, hd95 = np.transpose(
            [[s.mean(m, target) for m in ("dice", "hd95_mm")] for s in scores]
        )
        print(
            f"{title}, {len(cases)} cases, {target}: Dice {np.nanmean(dice):.3f}, lowest "
            f"{np.nanmin(dice):.3f}, median HD95 {np.nanmedian(hd95):.1f} mm",
            flush=True,
        )


def main() -> None:
    data = parser(__doc__).parse_args().data
    liver, own, btcv = finevox.load_model("liver"), ["liver=1:1,2"], ["liver=1:6"]
    show("LiTS", liver, list(pairs(data / "liver", validation=True)), own)
    show("3D-IRCADb 17", liver, list(pairs(data / "native/3Dircadb1.17", validation=False)), own)
    outside = list(pairs(data / "abdomen", validation=False))
    show("BTCV", liver, outside, btcv)
    show("BTCV, slices of 9 to 10 mm", liver, [thick(*each, 9) for each in outside], btcv)
    two = [
        part(*each, lambda first, last: slice(top := (first + 2 * last) // 3, top + 2))
        for each in outside
    ]
    show("BTCV, two slices", liver, two, btcv)
    show("BTCV, faded", liver, [faded(*each) for each in outside], btcv)
    upper = [part(*each, lambda a, b: slice((a + b) // 2, None)) for each in outside]
    show("BTCV, upper half of the liver", liver, upper, btcv)
    below = [part(*each, lambda a, b: slice(max(a - 2, 0)))[0] for each in outside]
    found = [bool(liver.segment(scan).array.any()) for scan in below]
    print(f"BTCV, below the liver: {found.count(False)} of {len(found)} masks are empty")
    brain, cases = finevox.load_model("brain-tumour"), list(pairs(data / "brain", validation=True))
    show("BraTS", brain, cases, [])
    show("BraTS, slices of 4.5 mm", brain, [thick(*each, 4.5) for each in cases], [])
    native = list(pairs(data / "native/Brats18_CBICA_AQN_1", validation=False))
    show("BraTS at 1 mm", brain, native, [])


if __name__ == "__main__":
    main()
