"""Each CRF against its own all-pairs brute force, on crops along real boundaries."""

import sys
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

import finevox
from crf_inputs import JOBS, SETTINGS, grey_image, inputs, pydensecrf
from measuring import parser

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from brute_force import brute_force_crf, contested_agreement

CROPS, CROP_VOXELS = 8, 12_000


def main() -> None:
    arguments = parser(__doc__).parse_args()
    for name, job in JOBS.items():
        scan, soft, truth = inputs(job, arguments.data, arguments.work)
        spacing_mm, grey = scan.spacing_mm, grey_image(scan).float()
        side_mm = (CROP_VOXELS * scan.grid.voxel_mm3) ** (1 / 3)
        half = [round(side_mm / step / 2) for step in spacing_mm]
        edge = np.argwhere((truth.array > 0) & ~ndimage.binary_erosion(truth.array > 0))
        as_on_scans = finevox.DenseCRF(soft.channels, codewords=768, **SETTINGS)
        crf = finevox.DenseCRF(soft.channels, **SETTINGS)
        results: dict[str, list[tuple[float, int]]] = {}
        for centre in np.random.default_rng(0).choice(edge, CROPS):
            box = tuple(slice(max(c - h, 0), c + h) for c, h in zip(centre, half, strict=True))
            start, image = torch.tensor(soft.array[box]).movedim(3, 0).contiguous(), grey[:, *box]
            logits = start.clamp(min=1e-12).log()
            fast = {
                tool: layer(logits[None], image[None], spacing_mm)[0].detach().softmax(dim=0)
                for tool, layer in (("finevox", crf), ("finevox, 768 codewords", as_on_scans))
            } | {
                "pydensecrf": torch.tensor(
                    pydensecrf(start.numpy(), image.numpy(), spacing_mm, SETTINGS)
                ),
            }
            for tool, own in fast.items():
                exact = brute_force_crf(
                    crf, logits, image, spacing_mm, symmetric=tool == "pydensecrf"
                )
                results.setdefault(tool, []).append(contested_agreement(start, exact, own))
        for tool, rows in results.items():
            shares, counts = np.transpose([row for row in rows if row[1]])
            print(
                f"{name} {tool}: {np.average(shares, weights=counts):.2%} of {counts.sum():,.0f} "
                f"contested voxels agree; worst crop {shares.min():.2%}"
            )


if __name__ == "__main__":
    main()
