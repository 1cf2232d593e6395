"""Many cases on one page: distributions, a table, and pictures of those to look at first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import inf, isfinite
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from finevox.metrics.scores import TITLES, Scores, figure_text
from finevox.reports.pages import write_page
from finevox.reports.plots import strips

MAX_PICTURES = 500
# In robust standard deviations of the logarithm of a volume.
_UNUSUAL = 2.5


@dataclass(frozen=True)
class Row:
    """A case, the figure by which it is ranked, its figure for each structure, and a remark."""

    case: str
    rank: float
    values: list[float]
    remark: str


def scores_content(scores: Scores) -> dict[str, Any]:
    """For `cohort.html`, with the lowest mean Dice first."""
    by_measure: dict[str, dict[str, dict[str, float]]] = {"dice": {}, "hd95_mm": {}}
    for score in scores.rows:
        for measure, known in by_measure.items():
            known.setdefault(score.target, {})[score.case] = score.measures[measure]
    dice, rows = by_measure["dice"], []
    statuses = {(score.case, score.target): score.status for score in scores.rows}
    for case in dict.fromkeys(score.case for score in scores.rows):
        own = {name: value for name in dice if isfinite(value := dice[name].get(case, np.nan))}
        remark = "nothing in either mask"
        if own:
            worst, mean = min(own, key=own.__getitem__), fmean(own.values())
            status = statuses[case, worst]
            detail = f"{worst} {f'{own[worst]:.3f}' if status == 'found' else status}"
            remark = f"Dice {mean:.3f}" + (f"; {detail}" if len(own) > 1 or not mean else "")
        rank = fmean(own.values()) if own else inf
        rows.append(Row(case, rank, [own.get(name, np.nan) for name in dice], remark))
    return {
        "rows": sorted(rows, key=lambda row: row.rank),
        "structures": list(dice),
        "key": "dice",
        "unit": "Dice",
        "rank_title": "Mean" if len(dice) > 1 else None,
        "plots": {TITLES[m]: strips(own, one_axis=True) for m, own in by_measure.items()},
        "summary": scores.summary(),
        "titles": TITLES,
    }


def write_scores(path: Path, scores: Scores, pictures: Mapping[str, bytes]) -> None:
    content = scores_content(scores)
    shown = [(row, pictures[row.case]) for row in content["rows"][:MAX_PICTURES]]
    galleries = {"Cases, the worst first": shown}
    write_page(path, "cohort.html", title="Evaluation", galleries=galleries, errors=[], **content)


def write_volumes(
    path: Path,
    volumes_ml: Mapping[str, Mapping[str, float]],
    picture_of: Callable[[str], bytes],
    errors: Sequence[str],
) -> None:
    """From volumes by case, then by structure. The most unusual case comes first."""
    names = list(dict.fromkeys(name for own in volumes_ml.values() for name in own))
    table = np.array([[own.get(name, 0.0) for name in names] for own in volumes_ml.values()])
    medians = np.median(table, axis=0)
    offsets = np.log((table + 0.01) / (medians + 0.01))
    oddness = np.abs(offsets) / np.maximum(1.48 * np.median(np.abs(offsets), axis=0), 0.05)
    rows = []
    for case, own, odd in zip(volumes_ml, table, oddness, strict=True):
        index = int(odd.argmax() if odd.max() > _UNUSUAL else medians.argmax())
        remark = f"{names[index]} {figure_text(own[index], 'ml')} ml"
        if odd.max() > _UNUSUAL:
            remark += f"; the median is {figure_text(medians[index], 'ml')}"
        rows.append(Row(case, -odd.max(), own.tolist(), remark))
    rows.sort(key=lambda row: row.rank)
    columns = {
        n: dict(zip(volumes_ml, c, strict=True)) for n, c in zip(names, table.T, strict=True)
    }
    shown = [(row, picture_of(row.case)) for row in rows[:MAX_PICTURES]]
    write_page(
        path,
        "cohort.html",
        title="Volumes",
        rows=rows,
        structures=names,
        key="ml",
        unit="Volume in ml",
        rank_title=None,
        plots={"Volume in ml": strips(columns, one_axis=False)},
        summary=None,
        galleries={"Cases, the most unusual first": shown},
        errors=errors,
    )
