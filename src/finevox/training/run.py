"""One attempt at a run: train each fold, validate, and save the model."""

import logging
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from math import inf, isnan, prod
from time import monotonic
from typing import Any

import numpy as np
import torch

from finevox.datasets import Case
from finevox.errors import TrainingError
from finevox.files import write_text
from finevox.inference.info import Provenance, Refinement, Summary
from finevox.inference.model import Model
from finevox.inference.sliding import windows
from finevox.inference.tta import standard_views
from finevox.metrics import Scores
from finevox.preprocess.coding import Coding
from finevox.training.cache import Cache
from finevox.training.clock import Clock, OnProgress, Progress, too_little_time
from finevox.training.initial import initial_member
from finevox.training.interrupts import deferred_interrupts
from finevox.training.journal import Journal
from finevox.training.losses import Objective
from finevox.training.report import write_run_report
from finevox.training.run_folder import RunFolder, Setup
from finevox.training.team import Team
from finevox.training.trainer import Schedule, Trainer
from finevox.training.validation import Validation

log = logging.getLogger(__name__)
# Of the budget: for fitting the refinement, and for saving and exiting.
_FITTING_SHARE, _MAX_FITTING_SECONDS, _CLOSING_SECONDS = 0.04, 600, 0.5
_MIN_TRAINING_SHARE = 0.1


@dataclass
class Run:
    setup: Setup
    cases: dict[str, Case]
    folder: RunFolder
    team: Team
    clock: Clock
    start_from: Model | None
    on_progress: OnProgress

    def finish(self) -> None:
        """Do all that is left to do. An interrupt leaves the model as it stands."""
        if self.setup.info.plan.batch < self.team.size:
            raise TrainingError(
                f"{self.folder.path}: its batch of {self.setup.info.plan.batch} cannot be shared "
                f"by {self.team.size} ranks. Use fewer, or start another run."
            )
        if not self.folder.cache.is_dir():
            raise TrainingError(
                f"{self.folder.path}: rank {self.team.rank} cannot see it. Put the run's folder on "
                "a file system that all machines share."
            )
        cache = Cache(self.folder.cache, self.team.device)
        trainers = [self._trainer(cache, fold) for fold in range(len(self.setup.split.folds))]
        if steps := sum(trainer.state.step for trainer in trainers):
            log.info("Resuming after %d steps.", steps)
            # Starting again must not eat what was left of the schedule.
            self.clock.started = monotonic()
        window_voxels = self._window_voxels(cache)
        journal = Journal(self.folder, [trainer.state for trainer in trainers])
        try:
            with closing(journal):
                for fold, trainer in enumerate(trainers):
                    self._train(trainer, fold, window_voxels, journal)
            self.team.from_leader(partial(self._conclude, trainers))
        except BaseException as error:
            # After a fault in validation the weights are as good as after an interrupt.
            is_sound = isinstance(error, KeyboardInterrupt) or trainers[-1].state.progress >= 1
            if self.team.leads and is_sound and trainers[0].state.step:
                with deferred_interrupts():
                    self._save_interrupted(trainers)
            raise

    def _save_interrupted(self, trainers: list[Trainer]) -> None:
        """A half-trained fold would only spoil those that are finished."""
        kept = [each for each in trainers if each.state.progress >= 1] or trainers[:1]
        if self.folder.is_finished or not all(each.is_finite for each in kept):
            return
        changes = {"members": len(kept), "provenance": self._provenance(kept, interrupted=True)}
        info = self.setup.info.model_copy(update=changes)
        Model(info, [each.member for each in kept]).save(self.folder.model)
        log.info("%s holds the model as it stands.", self.folder.model)

    def _trainer(self, cache: Cache, fold: int) -> Trainer:
        request, info, names = self.setup.request, self.setup.info, self.setup.split.folds[fold]
        recipe = request.recipe
        if self.start_from:
            rate = recipe.optimiser.learning_rate * recipe.optimiser.fine_tuning
            optimiser = recipe.optimiser.model_copy(update={"learning_rate": rate})
            recipe = recipe.model_copy(update={"optimiser": optimiser, "coarse_start": 0})
        cached = dict(zip(self.setup.cached, cache.cases, strict=True))
        training = [cached[name] for name in names.train]
        voxels = np.sum([case.class_voxels for case in training], axis=0)
        objective = Objective(recipe.loss, Coding(info.targets), voxels, self.team)
        member = initial_member(
            info, recipe, objective.prior_logits, self.start_from, request.seed + fold
        )
        return Trainer(
            member.to(self.team.device),
            objective,
            training,
            [cached[name] for name in names.val],
            recipe=recipe,
            seed=(request.seed, fold),
            checkpoint=self.folder.checkpoint(fold),
            clock=self.clock,
        )

    def _train(self, trainer: Trainer, fold: int, window_voxels: float, journal: Journal) -> None:
        setup, clock, state = self.setup, self.clock, trainer.state
        folds, recipe = setup.split.folds, setup.request.recipe
        scored = sum(len(each.val) for each in folds) + len(setup.split.test)
        fitting = (
            min(_FITTING_SHARE * clock.budget, _MAX_FITTING_SECONDS) * recipe.refine * bool(scored)
        )
        began, progress_before = clock.elapsed, state.progress

        def seconds_left() -> float:
            """This fold's share of what validation will leave."""
            predicting = 1.1 * window_voxels * trainer.seconds_per_voxel
            after = predicting + scored * setup.seconds_per_case + fitting + _CLOSING_SECONDS
            own = 1 - progress_before
            share = own / (own + len(folds) - fold - 1)
            return began + share * (clock.budget - after - began) - clock.elapsed

        def report(loss: float) -> None:
            steps_left = (setup.request.steps or 0) * (len(folds) - fold) - state.step
            left = (
                clock.left
                if clock.budget < inf
                else steps_left * state.training_seconds / state.step
            )
            stage = f"Training fold {fold + 1} of {len(folds)}" if len(folds) > 1 else "Training"
            dice = next(reversed(state.validation_dice), None)
            self.on_progress(Progress(stage, state.progress, loss, dice, max(left, 0)))

        if state.progress < 1 and clock.budget < inf:
            trainer.validation_dice(batches=2)
            (training,) = self.team.largest(
                seconds_left() * len(folds) if self.team.leads else -inf
            )
            if fold == state.step == 0 and training < _MIN_TRAINING_SHARE * clock.budget:
                raise too_little_time(clock.budget - training)
        on_log = partial(journal.add_latest, fold) if self.team.leads else lambda: None
        trainer.run(Schedule(setup.request.steps, seconds_left), report, on_log)

    def _window_voxels(self, cache: Cache) -> float:
        """The voxels that one network will see while the validation and test cases are scored."""
        split, patch = self.setup.split, self.setup.info.plan.patch
        counts = {
            name: len(windows(case.classes.shape, patch))
            for name, case in zip(self.setup.cached, cache.cases, strict=True)
        }
        total = sum(counts[name] for fold in split.folds for name in fold.val)
        total += len(split.test) * len(split.folds) * sum(counts.values()) // len(counts)
        views = standard_views(patch, self.setup.info.plan.spacing_mm, self.setup.info.mirror_axes)
        return total * prod(patch) * (1.2 * len(views) if self.setup.request.recipe.tta else 1)

    def _conclude(self, trainers: list[Trainer]) -> str:
        """Validate, report and save. The model comes last, as it marks the run as finished."""
        split, info, request = self.setup.split, self.setup.info, self.setup.request
        members = [trainer.member for trainer in trainers]
        summaries, refinement, scores = {}, Refinement(), Scores((), Counter())
        held_out = [
            (self.cases[name], model)
            for fold, model in zip(split.folds, (Model(info, [m]) for m in members), strict=True)
            for name in fold.val
        ]
        validation = Validation(held_out, tta=request.recipe.tta, on_progress=self.on_progress)
        if held_out:
            began = self.clock.elapsed
            scores = validation.scores(refinement, "Validating")
            testing = (self.clock.elapsed - began) / len(held_out) * len(split.test) * len(members)
            if request.recipe.refine and (
                refinement := validation.fit(
                    self.setup.anatomy, self.clock.left - testing, len(split.test)
                )
            ):
                summaries["unrefined"] = _summary(scores)
                scores = validation.scores(refinement, "Validating the refinement")
            summaries["validation"] = self._record(scores, "validation")
        if split.test:
            ensemble = Model(info, members)
            kept_back = [(self.cases[name], ensemble) for name in split.test]
            test = Validation(kept_back, tta=request.recipe.tta, on_progress=self.on_progress)
            summaries["test"] = self._record(test.scores(refinement, "Testing"), "test")
        changes = {"refinement": refinement, "provenance": self._provenance(trainers, **summaries)}
        info, states = info.model_copy(update=changes), [trainer.state for trainer in trainers]
        write_run_report(self.folder.report, info, states, scores, validation.pictures)
        Model(info, members).save(self.folder.model)
        self.folder.clear_scratch()
        return ""

    def _provenance(self, trainers: list[Trainer], **others: Any) -> Provenance:
        request, folds = self.setup.request, self.setup.split.folds
        return Provenance(
            finevox_version=version("finevox"),
            torch_version=str(torch.__version__),
            # The split may name cases, and a model file is for sharing.
            recipe=request.recipe.model_dump(mode="json", exclude={"split"}),
            seed=request.seed,
            device=self.team.device.type,
            training_cases=len({name for fold in folds for name in fold.train}),
            steps=sum(trainer.state.step for trainer in trainers),
            training_seconds=round(sum(trainer.state.training_seconds for trainer in trainers), 2),
            **others,
        )

    def _record(self, scores: Scores, name: str) -> Summary:
        write_text(self.folder.path / f"{name}.csv", scores.to_csv())
        write_text(self.folder.path / f"{name}.json", scores.to_json())
        return _summary(scores)


def _summary(scores: Scores) -> Summary:
    return {
        target: {name: None if isnan(value) else round(value, 5) for name, value in means.items()}
        for target, means in scores.summary().items()
    }
