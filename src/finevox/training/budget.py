"""Sharing a run's time between its folds and what must come after them."""

from collections.abc import Sequence
from dataclasses import dataclass

from finevox.inference.tta import standard_views
from finevox.inference.windows import Windows
from finevox.training.cache import CachedCase
from finevox.training.clock import Clock
from finevox.training.run_folder import Setup

# Of the budget, for fitting the refinement: the usual share, and the most where cases are slow.
_FITTING_SHARES, _MAX_FITTING_SECONDS = (0.04, 0.1), 600
_CLOSING_SECONDS = 0.5


@dataclass(frozen=True)
class Budget:
    """
    Attributes:
        window_voxels: Those that a network will see while the held-out cases are scored.
        closing_seconds: All else after training: reading, scoring, fitting and saving.
    """

    clock: Clock
    folds: int
    window_voxels: float
    closing_seconds: float

    @classmethod
    def of(cls, setup: Setup, cases: Sequence[CachedCase], clock: Clock) -> "Budget":
        split, plan, recipe = setup.split, setup.info.plan, setup.request.recipe
        voxels = {
            name: Windows.over(case.classes.shape, plan.patch, plan.layout.total_stride).voxels
            for name, case in zip(setup.cached, cases, strict=True)
        }
        validated = [name for fold in split.folds for name in fold.val]
        total: float = sum(voxels[name] for name in validated)
        total += len(split.test) * len(split.folds) * sum(voxels.values()) / len(voxels)
        if recipe.tta:
            total *= 1.2 * len(standard_views(plan.patch, plan.spacing_mm, setup.info.mirror_axes))
        scoring = (len(validated) + len(split.test)) * setup.seconds_per_case
        least, most = (share * clock.budget for share in _FITTING_SHARES)
        fitting = min(max(2 * scoring, least), most, _MAX_FITTING_SECONDS)
        closing = scoring + (fitting if recipe.refine and scoring else 0) + _CLOSING_SECONDS
        return cls(clock, len(split.folds), total, closing)

    def deadline(self, fold: int, began: float, progress: float, seconds_per_voxel: float) -> float:
        """When a fold must end that had made `progress` when it `began`, on the run's clock."""
        after = 1.1 * self.window_voxels * seconds_per_voxel + self.closing_seconds
        share = (1 - progress) / (self.folds - fold - progress)
        return began + share * (self.clock.budget - after - began)
