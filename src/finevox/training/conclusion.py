"""What follows the last step of a run: scores, the refinement, the report and the model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from math import isnan
from typing import Any

import torch

from finevox.datasets import Case
from finevox.files import write_text
from finevox.inference.info import Provenance, Refinement, Summary
from finevox.inference.model import Model
from finevox.metrics import Scores
from finevox.progress import OnProgress
from finevox.training.clock import Clock
from finevox.training.report import write_run_report
from finevox.training.run_folder import RunFolder, Setup
from finevox.training.trainer import Trainer
from finevox.training.validation import Validation


def conclude(
    setup: Setup,
    trainers: Sequence[Trainer],
    cases: Mapping[str, Case],
    folder: RunFolder,
    *,
    clock: Clock,
    on_progress: OnProgress,
) -> None:
    """The model is saved last, as it marks the run as finished."""
    split, info, recipe = setup.split, setup.info, setup.request.recipe
    members = [trainer.member for trainer in trainers]
    summaries, refinement, scores = {}, Refinement(), Scores((), Counter())

    def recorded(scores: Scores, name: str) -> Summary:
        write_text(folder.path / f"{name}.csv", scores.to_csv())
        write_text(folder.path / f"{name}.json", scores.to_json())
        return _summary(scores)

    held_out = [
        (cases[name], model)
        for fold, model in zip(split.folds, (Model(info, [m]) for m in members), strict=True)
        for name in fold.val
    ]
    validation = Validation(held_out, tta=recipe.tta, on_progress=on_progress)
    if held_out:
        began = clock.elapsed
        scores = validation.scores(refinement, "Validating")
        testing = (clock.elapsed - began) / len(held_out) * len(split.test) * len(members)
        if recipe.refine:
            refinement = validation.fit(setup.anatomy, clock.left - testing, len(split.test))
        if refinement:
            summaries["unrefined"] = _summary(scores)
            scores = validation.scores(refinement, "Validating the refinement")
        summaries["validation"] = recorded(scores, "validation")
    if split.test:
        ensemble = Model(info, members)
        kept_back = [(cases[name], ensemble) for name in split.test]
        test = Validation(kept_back, tta=recipe.tta, on_progress=on_progress, is_final=True)
        summaries["test"] = recorded(test.scores(refinement, "Testing"), "test")
    changes = {"refinement": refinement, "provenance": _provenance(setup, trainers, **summaries)}
    info, states = info.model_copy(update=changes), [trainer.state for trainer in trainers]
    write_run_report(folder.report, info, states, scores, validation.pictures)
    Model(info, members).save(folder.model)
    folder.clear_scratch()


def interrupted_model(setup: Setup, trainers: Sequence[Trainer]) -> Model | None:
    """The folds that are finished, else the first. A half-trained one would spoil the others."""
    kept = [each for each in trainers if each.state.progress >= 1] or trainers[:1]
    if not all(each.is_finite for each in kept):
        return None
    changes = {"members": len(kept), "provenance": _provenance(setup, kept, interrupted=True)}
    return Model(setup.info.model_copy(update=changes), [each.member for each in kept])


def _provenance(setup: Setup, trainers: Sequence[Trainer], **others: Any) -> Provenance:
    return Provenance(
        finevox_version=version("finevox"),
        torch_version=str(torch.__version__),
        # The split may name cases, and a model file is for sharing.
        recipe=setup.request.recipe.model_dump(mode="json", exclude={"split"}),
        seed=setup.request.seed,
        device=trainers[0].team.device.type,
        training_cases=len({name for fold in setup.split.folds for name in fold.train}),
        steps=sum(trainer.state.step for trainer in trainers),
        training_seconds=round(sum(trainer.state.training_seconds for trainer in trainers), 2),
        **others,
    )


def _summary(scores: Scores) -> Summary:
    return {
        target: {name: None if isnan(value) else round(value, 5) for name, value in means.items()}
        for target, means in scores.summary().items()
    }
