"""`evaluate`: masks, files or folders against their truth."""

from collections.abc import Iterable, Sequence
from functools import partial
from math import nan

from finevox.datasets import Case
from finevox.datasets.pairs import (
    Pair,
    find_pairs,
    read_pair,
)
from finevox.errors import InputError
from finevox.files import PathLike, as_path
from finevox.io import ReadOptions, read
from finevox.io.probing import structure_values
from finevox.metrics.matching import match_targets, with_empty_targets
from finevox.metrics.overlap import Counts
from finevox.metrics.scores import Score, Scores
from finevox.metrics.scoring import TOLERANCE_MM, score_masks
from finevox.parallel import map_ahead
from finevox.progress import OnCount, shown
from finevox.reports.evaluated import EvaluationReport
from finevox.targets import Target, one_or_more
from finevox.volume import Volume


def evaluate(
    predicted: Volume | PathLike,
    truth: Volume | PathLike,
    *,
    targets: Sequence[Target | str] = (),
    tolerance_mm: float = TOLERANCE_MM,
    report: PathLike | None = None,
    images: PathLike | None = None,
    ignore_label: int | None = None,
    structures: Sequence[str] = (),
    reference: PathLike | None = None,
    series: str | None = None,
    orientation: str | None = None,
    on_progress: OnCount | None = None,
) -> Scores:
    """Score predicted masks against the truth.

    Args:
        predicted: A mask, a file, or a folder of masks.
        truth: Likewise, or a dataset. Folders are matched by case name.
        targets: `NAME`, `NAME=1,2`, or `NAME=1:6` where the two sides' values differ.
            By default targets are matched by name, or by value where names are lacking.
        tolerance_mm: How far apart two surfaces may be and still agree, for the surface Dice.
        report: Also write this .html page, with the worst cases first.
        images: The scans for its pictures, if the truth is no dataset. A folder by case name.
        ignore_label: The truth's value for voxels that count for nothing.
        structures: The truth's structures to take, as in `read`; the next three likewise.
        on_progress: Called with the number of cases done and their total.
    """
    targets = one_or_more(targets)
    if not tolerance_mm >= 0:
        raise InputError(f"The tolerance is {tolerance_mm} mm, expected 0 or more.")
    options = ReadOptions.of(series, orientation, structures)
    pairs = find_pairs(predicted, truth, options)
    scan = None if reference is None else read(reference, series=series, orientation=orientation)
    # A file that lacks a structure which others of its side have holds an empty one.
    our_names, true_names = (_structure_names(pair[side] for pair in pairs) for side in (1, 2))
    pictures = EvaluationReport(as_path(report), images, options) if report else None

    def scored(pair: Pair, found: Volume, true: Volume) -> Scores:
        name, case = pair[0], pair[2] if isinstance(pair[2], Case) else None
        ignored = case.ignore_label if case and ignore_label is None else ignore_label
        found, true = with_empty_targets(found, our_names), with_empty_targets(true, true_names)
        matches = match_targets(found, true, targets, ignored)
        if pictures:
            pictures.add(name, found, true, matches, case, ignored)
        return score_masks(
            found, true, matches, case=name, tolerance_mm=tolerance_mm, ignore_label=ignored
        )

    parts = []
    with shown("Scoring", unless=on_progress) as display:
        for pair, masks in zip(pairs, map_ahead(partial(read_pair, scan), pairs, 1), strict=True):
            parts.append(scored(pair, *masks))
            (on_progress or display.count)(len(parts), len(pairs))
    scores = Scores.joined(parts)
    if not scores.rows:
        raise InputError("The masks are empty and name no labels, so there is nothing to score.")
    scores = _with_absent_rows(scores, [name for name, *_ in pairs], parts)
    if pictures:
        pictures.write(scores)
    return scores


def _structure_names(sides: Iterable[object]) -> list[str]:
    cases = [
        side
        for side in sides
        if isinstance(side, Case) and not (side.targets or side.options.structures)
    ]
    files = [case.label for case in cases if case.label] if len(cases) > 1 else []
    return list(dict.fromkeys(name for file in files for name, _ in structure_values(file)))


def _with_absent_rows(scores: Scores, cases: list[str], parts: list[Scores]) -> Scores:
    """Unnamed labels are only known where they occur; elsewhere they are counted as absent."""
    blank = dict.fromkeys(scores.rows[0].measures, nan)
    rows = []
    for case, part in zip(cases, parts, strict=True):
        scored = {row.target: row for row in part.rows}
        empty = Counts(0, 0, 0, part.confusion.total())
        rows += [scored.get(name) or Score(case, name, empty, blank) for name in scores.targets]
    return Scores(tuple(rows), scores.confusion)
