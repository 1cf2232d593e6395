"""A training step of each architecture, on the patches that `--time 10m` plans on two cores."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import finevox
from finevox.devices import keep_freed_memory
from finevox.experiments.comparison import PAPERS_MODELS
from finevox.inference.member import Member
from finevox.preprocess.choices import Choices
from finevox.preprocess.coding import Coding
from finevox.preprocess.fingerprint import fingerprint
from finevox.preprocess.frame import Frame
from finevox.preprocess.planner import make_plan
from finevox.targets import parse_targets
from finevox.training.cache import Cache, write_cache
from finevox.training.clock import Clock
from finevox.training.losses import Objective
from finevox.training.team import Team
from finevox.training.trainer import Trainer
from measuring import best_times, parser


def compare(root: Path, archs: tuple[str, ...], targets: list[str], spacing_mm: float) -> None:
    dataset, team = finevox.open_dataset(root), Team(torch.device("cpu"))
    scan = dataset.cases[0].read_image()
    mask, coding = (
        dataset.cases[0].read_label(scan),
        Coding(parse_targets(targets, dataset.targets)),
    )
    choices = Choices(patch=(48, 48, 48), batch=2, spacing_mm=(spacing_mm,) * 3)
    plan_for = partial(make_plan, [fingerprint(scan, mask)], coding, work=1e9, choices=choices)
    plans = [plan_for(arch=arch, memory_bytes=4 << 30) for arch in archs]
    frame, recipe = Frame.of(scan, plans[0]), finevox.Recipe(coarse_start=0)
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_cache(
            folder, [(frame.image(scan, plans[0]), frame.classes(coding.encode(mask.array)))]
        )
        cases = Cache(folder, team.device).cases
        objective = Objective(recipe.loss, coding, cases[0].class_voxels, team)
        trainer = partial(Trainer, recipe=recipe, seed=(0,), checkpoint=folder / "x", clock=Clock())
        steps = [trainer(Member(plan, coding), objective, cases, []).step for plan in plans]
        times = best_times(*steps, repeats=6)
    for arch, seconds in zip(archs, times, strict=True):
        print(
            f"{arch}: {seconds:.3f} s; {archs[0]} takes {times[0] / seconds:.2f}x that", flush=True
        )


def main() -> None:
    data = parser(__doc__).parse_args().data
    keep_freed_memory()
    compare(data / "liver", (*PAPERS_MODELS["gfcn"], "secdc"), ["liver=1,2"], 3.9)
    compare(data / "brain", PAPERS_MODELS["secdc"], ["WT", "TC", "ET"], 1.5)


if __name__ == "__main__":
    main()
