"""Every measure for one pair of masks."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from finevox.geometry import Array, Box, bounding_box, joint_box
from finevox.labels import holds
from finevox.metrics.matching import Match
from finevox.metrics.overlap import Counts, overlap_measures
from finevox.metrics.scores import BACKGROUND, Score, Scores
from finevox.metrics.surface import surface_measures
from finevox.volume import Volume

TOLERANCE_MM = 2.0


def score_masks(
    predicted: Volume,
    truth: Volume,
    matches: Sequence[Match],
    *,
    case: str,
    tolerance_mm: float = TOLERANCE_MM,
    ignore_label: int | None = None,
) -> Scores:
    """Score label maps that lie on one grid. Voxels that the truth ignores count for nothing."""
    ours, theirs, voxels = predicted.aligned_to(truth).array, truth.array, truth.array.size
    if ignore_label is not None:
        ignored = theirs == ignore_label
        ours, theirs = np.where(ignored, 0, ours), np.where(ignored, 0, theirs)
        voxels -= int(np.count_nonzero(ignored))
    box = _joint_box(ours, theirs)
    theirs = np.array(theirs[box])
    ours = _in_memory_order_of(theirs, ours[box])
    axes_mm = truth.affine[:3, :3]
    diagonal_mm = float(np.linalg.norm(np.multiply(truth.grid.shape, truth.spacing_mm)))
    rows = []
    classes = np.zeros_like(theirs, np.uint16), np.zeros_like(theirs, np.uint16)
    for index, match in sorted(enumerate(matches), key=lambda item: -len(item[1].truth)):
        found, true = holds(ours, match.predicted), holds(theirs, match.truth)
        box = _joint_box(found, true)
        found, true = found[box], true[box]
        np.copyto(classes[0][box], index + 1, where=true)
        np.copyto(classes[1][box], index + 1, where=found)
        hits, size, true_size = (int(np.count_nonzero(a)) for a in (found & true, found, true))
        counts = Counts(hits, size - hits, true_size - hits, voxels - size - true_size + hits)
        measures = overlap_measures(counts) | surface_measures(
            found, true, axes_mm, tolerance_mm=tolerance_mm, diagonal_mm=diagonal_mm
        )
        rows.append((index, Score(case, match.name, counts, measures)))
    names = [BACKGROUND, *(match.name for match in matches)]
    ordered = tuple(row for _, row in sorted(rows, key=lambda item: item[0]))
    return Scores(ordered, _confusion(*classes, names, voxels))


def _confusion(
    true: Array, found: Array, names: list[str], voxels: int
) -> Counter[tuple[str, str]]:
    true, found = true.ravel(order="K"), found.ravel(order="K")
    # Counting runs of equal pairs is far less work than counting voxels.
    changes = np.flatnonzero((true[1:] != true[:-1]) | (found[1:] != found[:-1])) + 1
    starts = np.append(0, changes)
    pairs = true[starts].astype(int) * len(names) + found[starts]
    totals = np.bincount(pairs, np.diff(starts, append=len(true))).astype(int)
    totals[0] += voxels - len(true)
    return Counter(
        {
            (names[pair // len(names)], names[pair % len(names)]): int(totals[pair])
            for pair in np.flatnonzero(totals)
        }
    )


def _joint_box(*masks: Array) -> Box:
    return joint_box(map(bounding_box, masks)) or (slice(0, 1),) * 3


def _in_memory_order_of(model: Array, array: Array) -> Array:
    result = np.empty_like(model, array.dtype)
    result[...] = array
    return result
