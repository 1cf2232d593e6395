"""`evaluate`: masks, files or folders against their truth."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from math import nan
from pathlib import Path

from finevox.datasets import Case, find_masks
from finevox.errors import InputError
from finevox.files import PathLike
from finevox.io import ReadOptions, read
from finevox.io.probing import needs_reference, structure_values
from finevox.metrics.matching import match_targets, with_empty_targets
from finevox.metrics.overlap import Counts
from finevox.metrics.scores import Score, Scores
from finevox.metrics.scoring import TOLERANCE_MM, score_masks
from finevox.parallel import map_ahead
from finevox.reports.evaluated import EvaluationReport
from finevox.targets import Target
from finevox.volume import Volume

log = logging.getLogger(__name__)
Pair = tuple[str, Volume | Case, Volume | Case]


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
    on_progress: Callable[[int, int], None] | None = None,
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
    if not tolerance_mm >= 0:
        raise InputError(f"The tolerance is {tolerance_mm} mm, expected 0 or more.")
    options = ReadOptions(series, orientation, tuple(structures))
    pairs = _pairs(predicted, truth, options)
    scan = None if reference is None else read(reference, series=series, orientation=orientation)
    # A file that lacks a structure which others of its side have holds an empty one.
    our_names, true_names = (_structure_names(pair[side] for pair in pairs) for side in (1, 2))
    pictures = EvaluationReport(Path(report), images, options) if report else None
    parts = []
    for (name, _, theirs), (found, true) in zip(
        pairs, map_ahead(partial(_read_pair, scan), pairs, 1), strict=True
    ):
        ignored = (
            theirs.ignore_label
            if ignore_label is None and isinstance(theirs, Case)
            else ignore_label
        )
        found, true = with_empty_targets(found, our_names), with_empty_targets(true, true_names)
        matches = match_targets(found, true, targets, ignored)
        parts.append(
            score_masks(
                found, true, matches, case=name, tolerance_mm=tolerance_mm, ignore_label=ignored
            )
        )
        if pictures:
            pictures.add(name, found, true, matches, theirs if isinstance(theirs, Case) else None)
        if on_progress:
            on_progress(len(parts), len(pairs))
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


def _is_one_mask(given: Volume | PathLike, found: dict[str, Volume | Case]) -> bool:
    """Whether the user named a mask itself, not a folder in which one was found."""
    return all(
        isinstance(each, Volume) or each.label == Path(str(given)) for each in found.values()
    )


def _read_pair(scan: Volume | None, pair: Pair) -> tuple[Volume, Volume]:
    """A mask that has a grid of its own is read first, and lends it to the other."""

    def mask(side: Volume | Case, grid: Volume | None) -> Volume:
        return side.read_label(grid) if isinstance(side, Case) else side.as_mask()

    _, ours, theirs = pair
    if scan is None and isinstance(theirs, Case) and theirs.label and needs_reference(theirs.label):
        if theirs.images:
            scan = theirs.read_image()
        elif isinstance(ours, Volume) or (ours.label and not needs_reference(ours.label)):
            found = mask(ours, None)
            return found, mask(theirs, found)
    true = mask(theirs, scan)
    return mask(ours, true), true


def _pairs(
    predicted: Volume | PathLike, truth: Volume | PathLike, options: ReadOptions
) -> list[Pair]:
    ours, theirs = _by_name(predicted, replace(options, structures=())), _by_name(truth, options)
    # Beside one mask, a folder of masks that lacks its name holds one file for each structure.
    if len(ours) == 1 < len(theirs) and not ours.keys() & theirs.keys():
        theirs = _as_structures(truth, theirs)
    elif len(theirs) == 1 < len(ours) and not ours.keys() & theirs.keys():
        ours = _as_structures(predicted, ours)
    elif len(theirs) == 1 < len(ours):
        ours = {name: ours[name] for name in theirs}
    is_named = _is_one_mask(predicted, ours) or _is_one_mask(truth, theirs)
    if len(ours) == len(theirs) == 1 and is_named:
        (name, true), (own_name, found) = *theirs.items(), *ours.items()
        return [(name or own_name or "case", found, true)]
    if unknown := [name or "the mask" for name in ours if name not in theirs]:
        raise InputError(
            f"{truth}: has no case named {', '.join(unknown[:5])}. Folders are matched by case "
            f"name, and its own are like {next(iter(theirs))}."
        )
    if skipped := len(theirs) - len(ours):
        log.warning("%d of the truth's %d cases have no prediction.", skipped, len(theirs))
    return [(name, found, theirs[name]) for name, found in ours.items()]


def _by_name(masks: Volume | PathLike, options: ReadOptions) -> dict[str, Volume | Case]:
    if isinstance(masks, Volume):
        return {"": masks}
    cases: dict[str, Volume | Case] = {}
    for case in find_masks(Path(masks), options):
        if cases.setdefault(case.name, case) is not case:
            raise InputError(f"{masks}: has two masks named {case.name}. Remove one.")
    return cases


def _as_structures(
    folder: Volume | PathLike, cases: dict[str, Volume | Case]
) -> dict[str, Volume | Case]:
    first = next(iter(cases.values()))
    # Files that are named with numbers, or that a dataset describes, are cases.
    if isinstance(folder, Volume) or isinstance(first, Volume) or first.targets or first.images:
        return cases
    if all(re.search(r"\d", name) for name in cases):
        return cases
    return {Path(folder).name: Case(Path(folder).name, (), Path(folder), options=first.options)}


def _with_absent_rows(scores: Scores, cases: list[str], parts: list[Scores]) -> Scores:
    """Unnamed labels are only known where they occur; elsewhere they are counted as absent."""
    blank = dict.fromkeys(scores.rows[0].measures, nan)
    rows = []
    for case, part in zip(cases, parts, strict=True):
        scored = {row.target: row for row in part.rows}
        empty = Counts(0, 0, 0, part.confusion.total())
        rows += [scored.get(name) or Score(case, name, empty, blank) for name in scores.targets]
    return Scores(tuple(rows), scores.confusion)
