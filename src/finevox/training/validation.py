"""Scoring a trained model on whole scans, and fitting its refinement on them."""

import logging
import time
from bisect import insort
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite

from finevox.datasets import Case
from finevox.inference.fitting import MIN_CASES, Anatomy, Example, fit_refinement
from finevox.inference.info import Refinement
from finevox.inference.model import Model
from finevox.inference.prediction import Prediction
from finevox.metrics import Scores
from finevox.metrics.matching import Match
from finevox.metrics.scoring import score_masks
from finevox.parallel import map_ahead
from finevox.reports.pictures import thumbnail
from finevox.reports.scene import Scene
from finevox.training.clock import OnProgress, Progress
from finevox.training.report import EXAMPLES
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
        self.pictures: dict[str, bytes] = {}
        self.ranked: list[tuple[float, str]] = []

    def scores(self, refinement: Refinement, stage: str) -> Scores:
        """Predictions are kept for the next call while they fit."""
        parts, self.rescoring_seconds, self.pictures, self.ranked = [], 0.0, {}, []
        for answer in self.kept:
            parts.append(self._scored(answer, refinement))
            self.on_progress(Progress(stage, len(parts) / len(self.cases)))
        for case, model, scan, truth in map_ahead(_read, self.cases[len(parts) :], ahead=1):
            started = time.monotonic()
            answer = _Answer(case, model, scan, truth, model.predict(scan, tta=self.tta))
            if len(self.kept) == len(parts) and (
                len(parts) < MIN_CASES or self._kept_bytes < _KEPT_BYTES
            ):
                self.kept.append(answer)
                started = time.monotonic()
            parts.append(self._scored(answer, refinement))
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

    def _scored(self, answer: _Answer, refinement: Refinement) -> Scores:
        """The best and the worst cases so far keep a picture, for the run's report."""
        case, truth = answer.case, answer.truth
        matches = [Match.of(target) for target in answer.model.info.targets]
        mask = answer.model.mask(answer.prediction, answer.scan, refinement)
        scores = score_masks(mask, truth, matches, case=case.name, ignore_label=case.ignore_label)
        if isfinite(dice := scores.mean()):
            insort(self.ranked, (dice, case.name))
            del self.ranked[EXAMPLES:-EXAMPLES]
            if (dice, case.name) in self.ranked:
                self.pictures[case.name] = thumbnail(Scene.of(answer.scan, mask, truth, matches))
            self.pictures = {name: self.pictures[name] for _, name in self.ranked}
        return scores

    @property
    def _kept_bytes(self) -> int:
        return sum(2 * each.scan.array.nbytes + each.prediction.coarse.nbytes for each in self.kept)


def _read(pair: tuple[Case, Model]) -> tuple[Case, Model, Volume, Volume]:
    case, model = pair
    scan = case.read_image()
    return case, model, scan, case.read_label(scan)
