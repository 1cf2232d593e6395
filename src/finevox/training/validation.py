"""Scoring a trained model on whole scans, and fitting its refinement on them."""

import logging
import time
from bisect import insort
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import isfinite

import numpy as np
from isal import isal_zlib

from finevox.datasets import Case
from finevox.geometry import Array
from finevox.inference.info import CRFSettings, Refinement
from finevox.inference.model import Model
from finevox.inference.prediction import Prediction
from finevox.metrics import Scores
from finevox.metrics.matching import Match
from finevox.metrics.scoring import score_masks
from finevox.parallel import map_ahead
from finevox.progress import OnProgress, Progress
from finevox.refinement.fitting import MIN_CASES, Anatomy, Example, fit_refinement
from finevox.reports.pictures import thumbnail
from finevox.reports.scene import Scene
from finevox.training.report import EXAMPLES
from finevox.volume import Volume

log = logging.getLogger(__name__)
# The refinement is fitted on as many cases as fit in this.
_KEPT_BYTES = 1 << 30


@dataclass(frozen=True)
class _Held:
    """A case that is read, and the model that has not trained on it."""

    case: Case
    model: Model
    scan: Volume
    truth: Volume

    @classmethod
    def read(cls, pair: tuple[Case, Model]) -> "_Held":
        scan = pair[0].read_image().in_memory_order()
        return cls(*pair, scan, pair[0].read_label(scan))


class Validation:
    """Cases, each with a model that has not trained on it.

    Args:
        is_final: They are scored only once, and no report shows them.
    """

    def __init__(
        self,
        cases: Sequence[tuple[Case, Model]],
        *,
        tta: bool,
        on_progress: OnProgress,
        is_final: bool = False,
    ) -> None:
        self.cases, self.tta, self.on_progress, self.is_final = cases, tta, on_progress, is_final
        # The first cases keep their whole prediction. The others keep their classes, deflated.
        self.kept: list[tuple[_Held, Prediction]] = []
        self.packed: dict[str, bytes] = {}
        self.scoring_seconds = self.unkept_seconds = 0.0
        self.pictures: dict[str, bytes] = {}
        self.ranked: list[tuple[float, str]] = []

    def scores(self, refinement: Refinement, stage: str) -> Scores:
        parts, self.pictures, self.ranked = list[Scores](), {}, []
        self.on_progress(Progress(stage, 0))
        for held, classes in self._classes(refinement.crf):
            started = time.monotonic()
            mask = held.model.cleaned(Volume(classes, held.scan.affine), refinement.clean_up)
            parts.append(self._scored(held, mask))
            self.scoring_seconds += time.monotonic() - started
            self.on_progress(Progress(stage, len(parts) / len(self.cases)))
        return Scores.joined(parts)

    def fit(self, anatomy: Mapping[str, Anatomy], seconds: float, test_cases: int) -> Refinement:
        """Fit within `seconds`, which must also cover scoring again and the clean-up's trials."""
        self.on_progress(Progress("Fitting a CRF and clean-up", 0))
        seconds -= self.scoring_seconds * (1 + len(self.kept) / len(self.cases))
        if seconds < 0 or len(self.kept) < MIN_CASES:
            lack = "time" if seconds < 0 else "validation cases"
            log.info("No CRF or clean-up was tried, for lack of %s.", lack)
            return Refinement()
        examples = [
            Example(prediction, prediction.coding.encode(held.truth.array, held.case.ignore_label))
            for held, prediction in self.kept
        ]
        refinement = fit_refinement(
            examples,
            anatomy,
            blur_mm=min(self.cases[0][1].info.plan.spacing_mm),
            seconds=seconds - self.unkept_seconds,
            scored=len(self.cases) + test_cases,
        )
        if not refinement:
            log.info("No CRF or clean-up that there was time to try gave a clear gain.")
        return refinement

    def _classes(self, crf: CRFSettings | None) -> Iterator[tuple[_Held, Array]]:
        unread = map_ahead(_Held.read, self.cases[len(self.kept) :], ahead=1)
        yield from ((held, prediction.classes(crf)) for held, prediction in self.kept)
        for held in unread:
            if not crf and (packed := self.packed.get(held.case.name)):
                classes = np.frombuffer(bytearray(isal_zlib.decompress(packed)), np.uint8)
                yield held, classes.reshape(held.scan.grid.shape)
                continue
            started, prediction = time.monotonic(), held.model.predict(held.scan, tta=self.tta)
            classes = prediction.classes(crf)
            if not (self.is_final or self.packed) and self._has_room:
                self.kept.append((held, prediction))
            elif not self.is_final:
                self.packed[held.case.name] = isal_zlib.compress(classes.data)
                self.unkept_seconds += time.monotonic() - started
            yield held, classes

    def _scored(self, held: _Held, mask: Volume) -> Scores:
        """The best and the worst cases so far keep a picture, for the run's report."""
        name, ignored = held.case.name, held.case.ignore_label
        matches = [Match.of(target) for target in held.model.info.targets]
        scores = score_masks(mask, held.truth, matches, case=name, ignore_label=ignored)
        if not self.is_final and isfinite(dice := scores.mean()):
            insort(self.ranked, (dice, name))
            del self.ranked[EXAMPLES:-EXAMPLES]
            if (dice, name) in self.ranked:
                scene = Scene.of(held.scan, mask, held.truth, matches, ignored)
                self.pictures[name] = thumbnail(scene)
            self.pictures = {name: self.pictures[name] for _, name in self.ranked}
        return scores

    @property
    def _has_room(self) -> bool:
        held = sum(2 * each.scan.array.nbytes + each.coarse.nbytes for _, each in self.kept)
        return len(self.kept) < MIN_CASES or held < _KEPT_BYTES
