"""Every measure for one full-size liver pair in memory, beside MONAI's HD95 alone."""

import warnings

import numpy as np
import torch
from monai.metrics import compute_hausdorff_distance

import finevox
from crf_inputs import JOBS, coarse_model
from measuring import best_times, parser


def main() -> None:
    arguments = parser(__doc__).parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    (case,) = finevox.open_dataset(arguments.data / JOBS["ct"].scan).cases
    scan = case.read_image()
    predicted = coarse_model(JOBS["ct"], arguments.data, arguments.work).segment(scan)
    masks = [
        finevox.Volume(each.array > 0, scan.affine) for each in (predicted, case.read_label(scan))
    ]
    tensors = [torch.from_numpy(np.ascontiguousarray(each.array))[None, None] for each in masks]

    def ours() -> float:
        return finevox.evaluate(*masks).mean("hd95_mm")

    def monai() -> float:
        return float(
            compute_hausdorff_distance(*tensors, True, percentile=95, spacing=scan.spacing_mm)
        )

    own, peer = best_times(ours, monai)
    print(f"finevox {own:.3f} s, MONAI {peer:.3f} s: {peer / own:.1f}x as fast")
    print(f"HD95: finevox {ours():.4f} mm, MONAI {monai():.4f} mm")


if __name__ == "__main__":
    main()
