"""The training loop for one fold."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, isfinite, prod
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn

from finevox.errors import TrainingError
from finevox.inference.member import Member
from finevox.preprocess.coding import IGNORED
from finevox.training.cache import CachedCase
from finevox.training.checkpoint import FoldState, LogRow, load_checkpoint, save_checkpoint
from finevox.training.clock import Clock
from finevox.training.interrupts import deferred_interrupts
from finevox.training.learner import Learner
from finevox.training.losses import Objective
from finevox.training.optimisers import learning_rate, make_optimisers
from finevox.training.recipe import Augmentation, Recipe
from finevox.training.sampling import Sampler

_LOG_ROWS, _CHECKS = 50, 10
_CHECK_BATCHES = 6
_STEPS_TO_LEARN_IN = 2000
_PLAIN = Augmentation(foreground=1, mirror=(), warp=0, intensity=0)
_NORM_MOMENTUM = 0.04
_SAVE_SECONDS = (20, 300)
# Reading the loss stalls a GPU, so it is read only this often.
_REPORT_SECONDS = 0.2


@dataclass(frozen=True)
class Schedule:
    """A fold ends after `steps`, or else when `seconds_left()` reaches 0."""

    steps: int | None
    seconds_left: Callable[[], float]


class Trainer:
    def __init__(
        self,
        member: Member,
        objective: Objective,
        training: Sequence[CachedCase],
        validation: Sequence[CachedCase],
        *,
        recipe: Recipe,
        seed: tuple[int, ...],
        checkpoint: Path,
        clock: Clock,
    ) -> None:
        self.member, self.settings = member, recipe.optimiser
        self.learner = Learner(member, objective, recipe.coarse_start)
        self.seed, self.checkpoint, self.clock = seed, checkpoint, clock
        self.team, device = objective.team, objective.team.device
        self.sampler = Sampler(training, member.plan, recipe.augmentation, device)
        self.validation = Sampler(validation or training, member.plan, _PLAIN, device)
        self.has_validation = bool(validation)
        self.optimisers = make_optimisers(self.learner, recipe.optimiser)
        self.norms = [each for each in member.modules() if isinstance(each, nn.BatchNorm3d)]
        self.state = FoldState()
        if checkpoint.exists():
            self.state = load_checkpoint(checkpoint, self.learner, self.optimisers)
            clock.earlier = max(clock.earlier, self.state.elapsed)
        self.together = self.team.together(self.learner)
        self.seconds_per_voxel = inf
        self.unread_losses: list[Tensor] = []
        self.losses: deque[float] = deque(maxlen=20)

    def run(
        self, schedule: Schedule, on_report: Callable[[float], None], on_log: Callable[[], None]
    ) -> None:
        """Train to the end of the schedule. `on_report` gets the loss; `on_log` follows a row."""
        state = self.state
        reported = saved = time.monotonic()
        with deferred_interrupts() as interrupt:
            while state.progress < 1:
                started, before = time.monotonic(), state.progress
                self.unread_losses.append(self.step())
                state.step += 1
                # Reading the loss waits for a GPU, so it comes before the step is timed.
                is_report = time.monotonic() - reported > _REPORT_SECONDS
                if is_report:
                    self._recent_loss()
                progress = self._progress(schedule, time.monotonic() - started)
                state.progress, must_stop = self.team.largest(
                    progress if self.team.leads else 0, interrupt.is_set()
                )
                if int(state.progress * _LOG_ROWS) > int(before * _LOG_ROWS):
                    self._log(with_dice=int(state.progress * _CHECKS) > int(before * _CHECKS))
                    on_log()
                if is_report or state.progress >= 1:
                    on_report(self._recent_loss())
                    reported = time.monotonic()
                interval = np.clip(self.clock.elapsed / 100, *_SAVE_SECONDS)
                if time.monotonic() - saved > interval or state.progress >= 1 or must_stop:
                    self.save()
                    saved = time.monotonic()
                if must_stop:
                    raise KeyboardInterrupt
        if interrupt.is_set():
            raise KeyboardInterrupt

    def _progress(self, schedule: Schedule, took: float) -> float:
        state = self.state
        state.training_seconds += took
        if schedule.steps:
            return state.step / schedule.steps
        # What is left of the schedule is spread over what is left of the time.
        left = schedule.seconds_left()
        return 1 - (1 - state.progress) * left / (left + took) if left > 0 else 1

    def _log(self, with_dice: bool) -> None:
        state, loss = self.state, self._recent_loss()
        dice = self.validation_dice(_CHECK_BATCHES) if with_dice and self.has_validation else None
        state.log.append(
            LogRow(step=state.step, seconds=self.clock.elapsed, loss=loss, validation_dice=dice)
        )
        is_stuck = len(recent := state.validation_dice[-3:]) == 3 and max(recent) < 0.005
        if is_stuck and state.step >= _STEPS_TO_LEARN_IN and state.progress < 1:
            raise TrainingError(
                f"{self.checkpoint.parent}: the validation Dice is still 0 after {state.step:,} "
                "steps. Check that the labels overlay their scans, or lower the learning rate."
            )

    def save(self) -> None:
        # Weights that have turned NaN must not replace good ones.
        self._recent_loss()
        if not self.is_finite:
            raise self._diverged()
        self.state.elapsed = self.clock.elapsed
        if self.team.leads:
            save_checkpoint(self.checkpoint, self.learner, self.optimisers, self.state)

    def step(self) -> Tensor:
        step, progress = self.state.step, self.state.progress
        for norm in self.norms:
            norm.training = step < 50 or progress < 1 - self.settings.freeze_norms
            norm.momentum = max(_NORM_MOMENTUM, 3 / (step + 3))
        own = slice(self.team.rank, None, self.team.size)
        loss = self.together(*self.sampler.batch(*self.seed, step, part=own), progress)
        loss.backward()
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = learning_rate(self.settings, progress)
            optimiser.step()
            optimiser.zero_grad()
        return loss.detach()

    def _recent_loss(self) -> float:
        values = torch.stack(self.unread_losses).tolist() if self.unread_losses else []
        self.unread_losses.clear()
        self.losses.extend(values)
        if not all(map(isfinite, values)):
            raise self._diverged()
        return fmean(self.losses)

    @property
    def is_finite(self) -> bool:
        return all(each.isfinite().all() for each in self.learner.state_dict().values())

    def _diverged(self) -> TrainingError:
        return TrainingError(
            f"{self.checkpoint.parent}: the loss turned NaN by step {self.state.step}. "
            f"Lower the recipe's learning_rate (now {self.settings.learning_rate:g})."
        )

    @torch.no_grad()
    def validation_dice(self, batches: int) -> float | None:
        """Pooled over fixed patches, which is quick. It also times the network, for the budget."""
        coding = self.member.coding
        for norm in self.norms:
            norm.training = False
        size = len(coding.membership)
        counts = np.zeros((size, size))
        for number in range(batches):
            images, classes = self.validation.batch(number, part=np.s_[:: self.team.size])
            started = time.monotonic()
            probabilities = coding.probabilities(self.member(images), dim=1)
            pairs = coding.decide(probabilities.transpose(0, 1)).int() * size + classes
            counted = torch.bincount(pairs[classes != IGNORED], minlength=size**2)
            counts += counted.view(size, size).cpu().numpy()
            seconds = (time.monotonic() - started) / prod(classes.shape)
            self.seconds_per_voxel = min(self.seconds_per_voxel, seconds)
        dice = coding.dice(counts)
        return float(np.nanmean(dice)) if np.isfinite(dice).any() else None
