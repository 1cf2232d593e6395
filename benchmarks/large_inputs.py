"""Time and memory at ten times the usual size, and for a long CT with a 100-class model."""

import shutil
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import finevox
from finevox.inference.member import Member
from finevox.preprocess.coding import Coding
from finevox.training.cache import Cache, write_cache
from finevox.training.clock import Clock
from finevox.training.losses import Objective
from finevox.training.team import Team
from finevox.training.trainer import Trainer
from measuring import best_times, command, parser


def many_cases(data: Path, folder: Path) -> None:
    """`hippocampus`, with each round of copies brightened so that none is a duplicate."""
    originals = finevox.open_dataset(data / "hippocampus").cases[:200]
    for number in range(2000):
        case, name = originals[number % 200], f"{number:04}.nii.gz"
        scan = case.read_image()
        finevox.write(
            finevox.Volume(scan.array + number // 200, scan.affine), folder / "images" / name
        )
        (folder / "labels").mkdir(exist_ok=True)
        shutil.copyfile(case.label, folder / "labels" / name)
    for count in (200, 2000):
        rows = (f"images/{n:04}.nii.gz,labels/{n:04}.nii.gz" for n in range(count))
        (folder / "cases.csv").write_text("\n".join(["image,label", *rows]))
        options = ["-o", folder / f"run-{count}", "--steps", 100, "--fold", "all"]
        cost = command("train", folder / "cases.csv", *options)
        print("train on {} cases, 100 steps: {:.1f} s, {:.2f} GB".format(count, *cost), flush=True)
    for count in (50, 500):
        scans = sorted((folder / "images").iterdir())[:count]
        cost = command("predict", *scans, "-m", folder / "run-200", "-o", folder / f"out-{count}")
        print("predict {} cases: {:.1f} s, {:.2f} GB".format(count, *cost), flush=True)
    report = folder / "cohort.html"
    command("evaluate", folder / "out-500", folder / "cases.csv", "--report", report)
    print(f"report on 500 cases: {report.stat().st_size / 1e6:.1f} MB", flush=True)


def mapped_cache(data: Path, folder: Path) -> None:
    """Steps on a warm cache that is mapped from disk, and on a copy of it in memory."""
    model, cpu = finevox.load_model("brain-tumour", device="cpu"), torch.device("cpu")
    classes = np.random.default_rng(0).integers(0, 4, (96, 112, 96), np.uint8)
    write_cache(folder, ((torch.randn(4, *classes.shape), classes) for _ in range(100)))
    mapped = Cache(folder, cpu).cases
    held = [
        type(c)(**vars(c) | {"image": c.image.clone(), "classes": c.classes.clone()})
        for c in mapped
    ]
    recipe = finevox.Recipe(coarse_start=0)
    objective = Objective(recipe.loss, model.coding, mapped[0].class_voxels, Team(cpu))
    trainer = partial(Trainer, recipe=recipe, seed=(0,), checkpoint=folder / "none", clock=Clock())

    def five_steps(own: Trainer) -> None:
        for _ in range(5):
            own.step()
            own.state.step += 1

    trainers = [trainer(model.members[0], objective, cases, []) for cases in (mapped, held)]
    from_disk, in_memory = best_times(*(partial(five_steps, each) for each in trainers), repeats=3)
    print(
        f"a mapped cache trains at {in_memory / from_disk:.0%} of the speed in memory", flush=True
    )


def long_ct(data: Path, folder: Path) -> None:
    """Copies of a real CT, stacked as 1 mm slices. The network is untrained, the worst case."""
    scan, info = finevox.read(data / "native/3Dircadb1.17"), finevox.load_model("liver").info
    targets = tuple(finevox.Target(f"organ {value}", (value,)) for value in range(1, 101))
    values = info.model_dump(exclude={"refinement"}) | {"targets": targets, "label_names": {}}
    values["plan"]["layout"]["outputs"] = 101
    info = type(info).model_validate(values)
    torch.manual_seed(0)
    finevox.Model(info, [Member(info.plan, Coding(targets))]).save(folder / "model.safetensors")
    for slices in (400, 1200):
        array = np.asfortranarray(scan.array[:, :, np.arange(slices) % scan.array.shape[2]])
        finevox.write(finevox.Volume(array, np.diag([-0.75, -0.75, 1, 1])), folder / "ct.nii")
        cost = command("predict", folder / "ct.nii", "-m", folder, "-o", folder / "mask.nii.gz")
        print("512 x 512 x {}, 100 classes: {:.1f} s, {:.2f} GB".format(slices, *cost), flush=True)


def case_report(data: Path, folder: Path) -> None:
    patient, mask, page = data / "native/3Dircadb1.17", folder / "mask.nii.gz", folder / "r.html"
    finevox.predict(patient, "liver", mask)
    for extra in ([], ["--truth", patient, "--target", "liver"]):
        seconds, _ = command("report", patient, mask, "-o", page, *extra)
        print(
            f"report {extra[:1]}: {seconds:.1f} s, {page.stat().st_size / 1e6:.1f} MB", flush=True
        )


def main() -> None:
    parts = {each.__name__: each for each in (many_cases, mapped_cache, long_ct, case_report)}
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = options.parse_args()
    for name in arguments.only:
        with TemporaryDirectory() as folder:
            parts[name](arguments.data, Path(folder))


if __name__ == "__main__":
    main()
