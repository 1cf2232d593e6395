"""`train`: from a dataset to a model."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from math import inf
from time import monotonic
from typing import Any, Literal

from finevox.datasets import Dataset, open_dataset
from finevox.datasets.sparse import UNLABELLED
from finevox.devices import keep_freed_memory
from finevox.durations import parse_duration
from finevox.errors import InputError, TrainingError, exhausted_memory, unknown_name
from finevox.files import PathLike, as_path
from finevox.inference.locating import model_path
from finevox.inference.model import Model, load_model
from finevox.nets import ARCHITECTURES
from finevox.progress import OnProgress, shown
from finevox.records import validated
from finevox.targets import Target, parse_targets
from finevox.training.cache import Cache
from finevox.training.clock import Clock
from finevox.training.preparation import fill_cache, prepare
from finevox.training.recipe import Recipe, load_recipe
from finevox.training.request import Request, dataset_digest
from finevox.training.run import Run
from finevox.training.run_folder import RunFolder, Setup
from finevox.training.team import Team

log = logging.getLogger(__name__)


def train(
    dataset: Dataset | PathLike,
    run: PathLike,
    *,
    time: str | float | None = None,
    steps: int | None = None,
    arch: str | None = None,
    recipe: Recipe | PathLike = "default",
    targets: Sequence[Target | str] = (),
    fold: int | Literal["all"] | None = None,
    cv: int | None = None,
    test: float | None = None,
    structures: Sequence[str] = (),
    ignore_label: int | None = None,
    sparse: bool = False,
    start_from: Model | PathLike | None = None,
    series: str | None = None,
    orientation: str | None = None,
    seed: int = 0,
    device: str = "auto",
    on_progress: OnProgress | None = None,
    started: float | None = None,
) -> Model:
    """Train a model and leave it in the folder `run`. The same call resumes an interrupted run.

    Under `torchrun`, all ranks make the same call and train one model.

    Args:
        time: A budget for the whole call, such as "10m" or a number of seconds.
        steps: Instead, the number of steps of each fold.
        arch: An architecture other than the recipe's.
        recipe: A built-in recipe's name, a TOML file or a `Recipe`.
        targets: What to segment, as in "liver=1,2". By default, the dataset's own targets.
        fold: The fold to train (0 by default), or "all" to train on every case.
        cv: Train this many folds, and predict with their ensemble.
        test: The share of patients to keep back from training and tuning.
        structures: As in `open_dataset`, and `series` and `orientation` likewise.
        ignore_label: The value of voxels that nobody labelled.
        sparse: Slices without any label count as unlabelled.
        start_from: A model to fine-tune. Its plan is kept, and new targets get a new head.
        on_progress: Gets each `Progress`, in place of the bar that a terminal shows.
        started: The `time.monotonic()` from which the budget counts; by default, now.
    """
    clock = Clock(inf if time is None else parse_duration(time), started or monotonic())
    if time is not None and steps is not None:
        raise InputError("Give either --time or --steps, not both.")
    if fold is not None and cv is not None:
        raise InputError("Give either --fold or --cv, not both.")
    team = Team.joined(device)
    keep_freed_memory()
    if not isinstance(dataset, Dataset):
        dataset = open_dataset(
            dataset, structures=structures, series=series, orientation=orientation
        )
    dataset = _labelled_as_asked(dataset, targets, ignore_label, sparse)
    origin = start_from
    if origin is not None and not isinstance(origin, Model):
        origin = load_model(origin, device="cpu")
    if origin and arch not in (None, origin.info.plan.arch):
        raise InputError(f"The model is a {origin.info.plan.arch}, and cannot become a {arch}.")
    recipe = _overridden(recipe, origin.info.plan.arch if origin else arch, fold, cv, test)
    asked = {
        "dataset": dataset_digest(dataset),
        "recipe": recipe,
        "targets": dataset.targets,
        "seconds": None if time is None else clock.budget,
        "steps": recipe.steps if time is None and steps is None else steps,
        "seed": seed,
        "ignore_label": dataset.ignore_label,
        "sparse": sparse,
        "start_from": _digest(start_from) if start_from else None,
    }
    request = validated(Request, asked)
    folder = RunFolder(as_path(run))
    if folder.path.resolve() == dataset.folder.resolve():
        raise InputError(
            f"{run}: is the dataset's own folder. Name a new one, such as {folder.path / 'run'}."
        )
    cases = {case.name: case for case in dataset.cases}

    def set_up(on_progress: OnProgress) -> str:
        """The run's `Setup` as JSON, or nothing if it is finished."""
        held.enter_context(folder.locked())
        setup = folder.earlier_setup(request)
        if setup and folder.is_finished:
            log.info("%s is already finished.", run)
            folder.clear_scratch()
            return ""
        if setup is None:
            setup = prepare(
                dataset,
                request,
                folder,
                team=team,
                clock=clock,
                start_from=origin.info if origin else None,
                on_progress=on_progress,
            )
            folder.save_setup(setup)
        elif not Cache.is_intact(folder.cache):
            log.info("The run's cache is missing or damaged, and is made again.")
            fill_cache([cases[name] for name in setup.cached], setup.info, folder, on_progress)
        log.info("Plan: %s, on %s.", setup.info.plan, team)
        if 0 in setup.info.plan.sided_axes:
            log.info("The labels keep to their sides, so left and right are never mirrored.")
        return setup.model_dump_json()

    with ExitStack() as held, team.faults_named(), _memory_named(folder):
        display = held.enter_context(shown("Checking", unless=on_progress or not team.leads))
        on_progress = on_progress or display.report
        if text := team.from_leader(partial(set_up, on_progress)):
            setup = Setup.model_validate_json(text)
            clock.budget = setup.seconds or inf
            Run(setup, cases, folder, team, clock, origin, on_progress).finish()
    return load_model(folder.model, device=str(team.device))


@contextmanager
def _memory_named(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not (where := exhausted_memory(error)):
            raise
        raise TrainingError(
            f"{folder.path}: the {where} ran out of memory. Free some and run the command again, "
            "or start another run with a recipe that sets a smaller patch or batch."
        ) from error


def _labelled_as_asked(
    dataset: Dataset, targets: Sequence[Target | str], ignore_label: int | None, sparse: bool
) -> Dataset:
    if ignore_label is None:
        ignore_label = (
            UNLABELLED if sparse and dataset.ignore_label is None else dataset.ignore_label
        )
    own = [target for target in dataset.targets if target.values != (ignore_label,)]
    chosen = parse_targets(targets, known=own) or tuple(own)
    if clash := [target for target in chosen if ignore_label in target.values]:
        raise InputError(f"Label {ignore_label} cannot be both ignored and part of {clash[0]}.")
    cases = tuple(replace(case, sparse=sparse) for case in dataset.cases)
    return replace(dataset, cases=cases, targets=chosen, ignore_label=ignore_label)


def _overridden(
    name: Recipe | PathLike,
    arch: str | None,
    fold: int | str | None,
    cv: int | None,
    test: float | None,
) -> Recipe:
    values: dict[str, Any] = load_recipe(name).model_dump()
    values["arch"] = (arch or values["arch"]).lower()
    if values["arch"] not in ARCHITECTURES:
        raise unknown_name("architecture", values["arch"], ARCHITECTURES)
    if fold is not None or cv is not None:
        values["split"] |= {"fold": fold or 0, "cv": cv}
    if test is not None:
        values["split"] |= {"test": test, "test_cases": ()}
    return validated(Recipe, values)


def _digest(model: Model | PathLike) -> str:
    if isinstance(model, Model):
        return model.file.digest[:12]
    return hashlib.sha256(model_path(model).read_bytes()).hexdigest()[:12]
