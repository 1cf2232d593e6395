"""Scoring a trained model on whole scans, and fitting its refinement on them."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from finevox.datasets import Case
from finevox.inference.fitting import MIN_CASES, Anatomy, Example, fit_refinement
from finevox.inference.info import Refinement
from finevox.inference.model import Model
from finevox.inference.prediction import Prediction
from finevox.metrics import Scores
from finevox.metrics.matching import Match
from finevox.metrics.scoring import score_masks
from finevox.parallel import map_ahead
from finevox.training.clock import OnProgress, Progress
from finevox.volume import Volume

log = logging.getLogger(__name__)
# The refinement is fitted on as many cases as fit in this.
_KEPT_BYTES = 1 << 30


@dataclass(frozen=True)
class _Answer:
    case: Case
    model: Model
    scan: Volume
    truth: Volume
    prediction: Prediction

    def scores(self, refinement: Refinement) -> Scores:
        matches = [
            Match(t.name, frozenset(t.values), frozenset(t.values)) for t in self.model.info.targets
        ]
        mask = self.model.mask(self.prediction, self.scan, refinement)
        return score_masks(
            mask, self.truth, matches, case=self.case.name, ignore_label=self.case.ignore_label
        )

    def example(self) -> Example:
        labels = self.truth.aligned_to(self.prediction.scan).array
        return Example(self.prediction, self.model.coding.encode(labels, self.case.ignore_label))


class Validation:
    """Cases, each with a model that has not trained on it."""

    def __init__(
        self, cases: Sequence[tuple[Case, Model]], *, tta: bool, on_progress: OnProgress
    ) -> None:
        self.cases, self.tta, self.on_progress = cases, tta, on_progress
        self.kept: list[_Answer] = []
        self.rescoring_seconds = 0.0

    def scores(self, refinement: Refinement, stage: str) -> Scores:
        """Predictions are kept for the next call while they fit."""
        parts, self.rescoring_seconds = [], 0.0
        for answer in self.kept:
            parts.append(answer.scores(refinement))
            self.on_progress(Progress(stage, len(parts) / len(self.cases)))
        for case, model, scan, truth in map_ahead(_read, self.cases[len(parts) :], ahead=1):
            started = time.monotonic()
            answer = _Answer(case, model, scan, truth, model.predict(scan, tta=self.tta))
            if len(self.kept) == len(parts) and (
                len(parts) < MIN_CASES or self._kept_bytes < _KEPT_BYTES
            ):
                self.kept.append(answer)
                started = time.monotonic()
            parts.append(answer.scores(refinement))
            self.rescoring_seconds += time.monotonic() - started
            self.on_progress(Progress(stage, len(parts) / len(self.cases)))
        return Scores.joined(parts)

    def fit(self, anatomy: Mapping[str, Anatomy], seconds: float, test_cases: int) -> Refinement:
        """Fit within `seconds`, which must also cover scoring again and the clean-up's trials."""
        self.on_progress(Progress("Fitting a CRF and clean-up", 0))
        seconds -= 2 * self.rescoring_seconds
        if seconds < 0 or len(self.kept) < MIN_CASES:
            lack = "time" if seconds < 0 else "validation cases"
            log.info("No CRF or clean-up was tried, for lack of %s.", lack)
            return Refinement()
        blur_mm = min(self.cases[0][1].info.plan.spacing_mm)
        examples = [answer.example() for answer in self.kept]
        scored = len(self.cases) + test_cases
        refinement = fit_refinement(
            examples, anatomy, blur_mm=blur_mm, seconds=seconds, scored=scored
        )
        if not refinement:
            log.info("No CRF or clean-up that there was time to try gave a clear gain.")
        return refinement

    @property
    def _kept_bytes(self) -> int:
        return sum(2 * each.scan.array.nbytes + each.prediction.coarse.nbytes for each in self.kept)


def _read(pair: tuple[Case, Model]) -> tuple[Case, Model, Volume, Volume]:
    case, model = pair
    scan = case.read_image()
    return case, model, scan, case.read_label(scan)
