"""`finevox.refine` beside pydensecrf: time, memory and gain in Dice, in memory."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import finevox
from crf_inputs import JOBS, SETTINGS, coarse_model, grey_image, inputs, pydensecrf
from measuring import parser, with_cost


def measure(name: str, tool: str, data: Path, work: Path) -> tuple[float, float, float, float]:
    job = JOBS[name]
    scan, soft, truth = inputs(job, data, work)
    planes, grey = np.moveaxis(soft.array, 3, 0), grey_image(scan).numpy()
    refine = finevox.refine
    tools = {
        "finevox": lambda: refine(scan, soft, settings=SETTINGS).array,
        "pydensecrf": lambda: pydensecrf(planes, grey, scan.spacing_mm, SETTINGS).argmax(axis=0),
    }
    labels, seconds, memory_gb = with_cost(tools[tool])
    before, after = (
        finevox.evaluate(finevox.Volume(each, scan.affine), truth, targets=[job.scored]).mean()
        for each in (planes.argmax(axis=0), labels)
    )
    return seconds, memory_gb, before, after


def main() -> None:
    arguments = parser(__doc__).parse_args()
    for name, job in JOBS.items():
        coarse_model(job, arguments.data, arguments.work)
        rows = []
        for tool in ("pydensecrf", "finevox"):
            # A fresh process, so that one tool cannot reuse memory that the other has freed.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                rows.append(
                    pool.submit(measure, name, tool, arguments.data, arguments.work).result()
                )
            print(
                "{} {}: {:.2f} s, {:.2f} GB, Dice {:.4f} to {:.4f}".format(name, tool, *rows[-1]),
                flush=True,
            )
        (theirs, _, before, their_dice), (ours, _, _, our_dice) = rows
        share = (our_dice - before) / (their_dice - before)
        print(f"{name}: {theirs / ours:.1f}x as fast, {share:.0%} of the gain")


if __name__ == "__main__":
    main()
