"""A training step of `gfcn` on `liver`, with its CRF layer and without."""

from functools import partial
from tempfile import TemporaryDirectory

import torch

import finevox
from finevox.inference.member import Member
from finevox.preprocess.frame import Frame
from finevox.training.cache import Cache, write_cache
from finevox.training.clock import Clock
from finevox.training.losses import Objective
from finevox.training.team import Team
from finevox.training.trainer import Trainer
from measuring import LIVER_TARGETS, best_times, parser


def main() -> None:
    arguments = parser(__doc__).parse_args()
    dataset, cpu = finevox.open_dataset(arguments.data / "liver"), torch.device("cpu")
    # The plan that `--time 10m` gives on two cores.
    choices = {"patch": [48, 48, 48], "batch": 2, "spacing_mm": [3.9] * 3}
    recipe = finevox.Recipe.model_validate(
        {"arch": "gfcn", "refine": False, "coarse_start": 0, "plan": choices}
    )
    with TemporaryDirectory() as name:
        folder = arguments.work / name
        model = finevox.train(
            dataset, folder, steps=1, recipe=recipe, targets=LIVER_TARGETS, fold="all"
        )
        plan, coding, scan = model.info.plan, model.coding, dataset.cases[0].read_image()
        frame, labels = Frame.of(scan, plan), dataset.cases[0].read_label(scan).array
        write_cache(
            folder / "cache", [(frame.image(scan, plan), frame.classes(coding.encode(labels)))]
        )
        cases = Cache(folder / "cache", cpu).cases
        objective = Objective(recipe.loss, coding, cases[0].class_voxels, Team(cpu))
        trainer = partial(
            Trainer, recipe=recipe, seed=(0,), checkpoint=folder / "none", clock=Clock()
        )
        plans = plan, plan.model_copy(update={"crf": None})
        steps = [trainer(Member(each, coding), objective, cases, []).step for each in plans]
        with_crf, without = best_times(*steps, repeats=10)
    print(f"{with_crf:.3f} s with the CRF, {without:.3f} s without: {with_crf / without:.2f}x")


if __name__ == "__main__":
    main()
