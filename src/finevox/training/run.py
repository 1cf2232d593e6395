"""One attempt at a run: its folds in turn, and what an interrupt leaves."""

import logging
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from math import inf
from time import monotonic

import numpy as np

from finevox.datasets import Case
from finevox.errors import TrainingError
from finevox.inference.model import Model
from finevox.preprocess.coding import Coding
from finevox.progress import OnProgress, Progress
from finevox.training.budget import Budget
from finevox.training.cache import Cache
from finevox.training.clock import Clock, too_little_time
from finevox.training.conclusion import conclude, interrupted_model
from finevox.training.fine_tuning import adapted_recipe
from finevox.training.initial import initial_member
from finevox.training.interrupts import deferred_interrupts
from finevox.training.journal import Journal
from finevox.training.losses import Objective
from finevox.training.run_folder import RunFolder, Setup
from finevox.training.team import Team
from finevox.training.trainer import Schedule, Trainer

log = logging.getLogger(__name__)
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
        budget = Budget.of(self.setup, cache.cases, self.clock)
        journal = Journal(self.folder, [trainer.state for trainer in trainers])
        try:
            with closing(journal):
                for fold, trainer in enumerate(trainers):
                    self._train(trainer, fold, budget, journal)
            parts = self.setup, trainers, self.cases, self.folder
            self.team.from_leader(
                partial(conclude, *parts, clock=self.clock, on_progress=self.on_progress)
            )
        except BaseException as error:
            # After a fault in validation the weights are as good as after an interrupt.
            is_sound = isinstance(error, KeyboardInterrupt) or trainers[-1].state.progress >= 1
            if self.team.leads and is_sound and trainers[0].state.step:
                with deferred_interrupts():
                    self._save_interrupted(trainers)
            raise

    def _save_interrupted(self, trainers: list[Trainer]) -> None:
        if not self.folder.is_finished and (model := interrupted_model(self.setup, trainers)):
            model.save(self.folder.model)
            log.info("%s holds the model as it stands.", self.folder.model)

    def _trainer(self, cache: Cache, fold: int) -> Trainer:
        request, info, names = self.setup.request, self.setup.info, self.setup.split.folds[fold]
        recipe = request.recipe
        if self.start_from:
            recipe = adapted_recipe(recipe, self.start_from.info, info)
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

    def _train(self, trainer: Trainer, fold: int, budget: Budget, journal: Journal) -> None:
        setup, clock, state = self.setup, self.clock, trainer.state
        folds, began, progress_before = setup.split.folds, clock.elapsed, state.progress

        def seconds_left() -> float:
            end = budget.deadline(fold, began, progress_before, trainer.seconds_per_voxel)
            return end - clock.elapsed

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
