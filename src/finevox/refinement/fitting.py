"""Choosing a CRF and clean-up on labelled cases. Doing nothing wins unless a gain is clear."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from finevox.geometry import Array, bounding_box
from finevox.inference.info import CleanUp, CRFSettings, Refinement
from finevox.inference.pieces import Pieces, clean_up
from finevox.inference.prediction import Prediction
from finevox.preprocess.coding import IGNORED, dice
from finevox.progress import OnCount
from finevox.records import Record

MIN_CASES = 3
_MIN_GAIN = 0.001
_STANDARD_ERRORS = 2.0
# Pieces under this share of a structure are slips of the labelling.
_SPECK = 0.02
# Theta beta, k1, k2 and a factor on the spatial widths, likeliest first.
_SMOOTHING = ((10, 2.0, 0.5, 1.0), (10, 4.0, 1.0, 1.0), (20, 2.0, 1.0, 0.7), (10, 3.0, 2.0, 1.5))
# Theta alpha and theta gamma, in voxels of the network. Narrower kernels are much slower.
_ALPHA_VOXELS, _GAMMA_VOXELS, _MIN_ALPHA_MM = 3.0, 0.8, 8.0
_CASES_BEFORE_GIVING_UP = 4


class Anatomy(Record):
    """How a target's true labels fall into pieces."""

    one_piece: bool
    small_piece_ml: float

    @classmethod
    def of(cls, cases: Sequence[Array]) -> "Anatomy":
        """From the volume in millilitres of each piece in each case."""
        real = [ml[ml >= _SPECK * ml.sum()] for ml in cases if len(ml)]
        whole = all(ml.max() >= (1 - _SPECK) * ml.sum() for ml in cases if len(ml))
        small = np.percentile(np.concatenate(real), 5) if any(map(len, real)) else 0
        return cls(one_piece=bool(real) and whole, small_piece_ml=float(small))

    def rules(self) -> list[CleanUp]:
        sizes = (float(f"{share * self.small_piece_ml:.2g}") for share in (0.03, 0.1, 0.3))
        rules = [CleanUp(min_ml=size) for size in sizes if size]
        return [CleanUp(keep_largest=True), *rules] if self.one_piece else rules


@dataclass(frozen=True)
class Example:
    """A prediction, and the true classes on its scan's grid."""

    prediction: Prediction
    truth: Array

    def dice(self, classes: Array) -> Array:
        """For each target; NaN where it is in neither mask."""
        coding = self.prediction.coding
        box, size = bounding_box(classes | self.truth) or (), len(coding.membership)
        ours, theirs = classes[box], self.truth[box]
        counted = ((ours | theirs) != 0) & (theirs != IGNORED)
        pairs = ours[counted].astype(np.intp) * size + theirs[counted]
        return coding.dice(np.bincount(pairs, minlength=size**2).reshape(size, size))


def fit_refinement(
    examples: Sequence[Example],
    anatomy: Mapping[str, Anatomy],
    *,
    blur_mm: float,
    seconds: float = inf,
    scored: int = 0,
) -> Refinement:
    """Try CRFs for about `seconds`, then each target's clean-up.

    `blur_mm` is the scale on which the predictions lack detail: the network's voxel size.
    `seconds` must also cover running the chosen CRF on `scored` cases.
    """
    if len(examples) < MIN_CASES:
        return Refinement()
    crf, masks = fit_crf(examples, blur_mm=blur_mm, seconds=seconds, scored=scored)
    coding = examples[0].prediction.coding
    rules: dict[str, CleanUp] = {}
    for index in coding.outermost_first:
        name = coding.targets[index].name
        candidates = anatomy[name].rules()
        gains = [
            _clean_up_gains(example, mask, index, candidates)
            for example, mask in zip(examples, masks, strict=True)
        ]
        scores = [clear_gain(each) for each in np.transpose(gains)]
        if any(scores):
            rules[name] = candidates[int(np.argmax(scores))]
            for example, mask in zip(examples, masks, strict=True):
                clean_up(mask, {name: rules[name]}, coding, example.prediction.scan.grid.voxel_mm3)
    return Refinement(crf=crf, clean_up=rules)


def fit_crf(
    examples: Sequence[Example],
    *,
    blur_mm: float,
    seconds: float = inf,
    scored: int = 0,
    first: CRFSettings | None = None,
    on_progress: OnCount | None = None,
) -> tuple[CRFSettings | None, list[Array]]:
    """The best CRF, if any helps, and the examples' classes after it."""
    deadline = time.monotonic() + seconds
    best, best_gain, best_masks = None, 0.0, [example.prediction.classes() for example in examples]
    before = [example.dice(mask) for example, mask in zip(examples, best_masks, strict=True)]
    per_case = 0.0
    candidates = list(dict.fromkeys(filter(None, (first, *_candidates(blur_mm)))))
    for number, settings in enumerate(candidates):
        started, masks, gains = time.monotonic(), list[Array](), list[float]()
        for example, base in zip(examples, before, strict=True):
            # There must be time to finish this trial, and to run it again for the final scores.
            if time.monotonic() + per_case * (len(examples) - len(masks) + scored) > deadline:
                return best, best_masks
            masks.append(example.prediction.classes(settings))
            change = _gain(base, example.dice(masks[-1]))
            gains.append(float(np.nanmean(change)) if np.isfinite(change).any() else np.nan)
            per_case = (time.monotonic() - started) / len(masks)
            if on_progress:
                on_progress(number * len(examples) + len(masks), len(candidates) * len(examples))
            if len(gains) >= _CASES_BEFORE_GIVING_UP and np.nansum(gains) <= 0:
                break
        if (gain := clear_gain(np.array(gains))) > best_gain:
            best, best_gain, best_masks = settings, gain, masks
    return best, best_masks


def clear_gain(gains: Array) -> float:
    """The mean of the cases' gains in Dice if it stands out from their noise, else 0."""
    gains = gains[np.isfinite(gains)]
    if len(gains) < MIN_CASES:
        return 0.0
    noise = _STANDARD_ERRORS * gains.std(ddof=1) / len(gains) ** 0.5
    return float(gains.mean()) if gains.mean() > max(noise, _MIN_GAIN) else 0.0


def _candidates(blur_mm: float) -> list[CRFSettings]:
    alpha_mm = round(max(_ALPHA_VOXELS * blur_mm, _MIN_ALPHA_MM), 2)
    smoothing = (
        CRFSettings(
            theta_alpha_mm=round(factor * alpha_mm, 2),
            theta_beta=beta,
            theta_gamma_mm=round(factor * _GAMMA_VOXELS * blur_mm, 2),
            k1=k1,
            k2=k2,
        )
        for beta, k1, k2, factor in _SMOOTHING
    )
    return [CRFSettings.by_contrast(alpha_mm, 5, 2), *smoothing]


def _clean_up_gains(example: Example, mask: Array, index: int, rules: Sequence[CleanUp]) -> Array:
    coding, voxel_mm3 = example.prediction.coding, example.prediction.scan.grid.voxel_mm3
    pieces, true = Pieces.of(coding.inside(mask, index)), coding.inside(example.truth, index)
    hits, ignored = (
        np.bincount(pieces.numbers[where], minlength=len(pieces.voxels) + 1)[1:]
        for where in (true[pieces.box], example.truth[pieces.box] == IGNORED)
    )
    kept = np.array([~pieces.stray(rule, voxel_mm3) for rule in (CleanUp(), *rules)])
    scores = dice(kept @ hits, kept @ (pieces.voxels - ignored) + np.count_nonzero(true))
    return _gain(scores[:1], scores[1:])


def _gain(before: Array, after: Array) -> Array:
    """No longer inventing a structure is a full gain, and starting to is a full loss."""
    change = np.nan_to_num(after, nan=1) - np.nan_to_num(before, nan=1)
    return np.where(np.isnan(before) & np.isnan(after), np.nan, change)
