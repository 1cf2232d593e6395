"""A comparison as bar charts."""

from math import nan
from pathlib import Path

import numpy as np

from finevox.experiments.results import Comparison
from finevox.files import atomic_path
from finevox.metrics.scores import TITLES

_MEASURES = ("dice", "ppv", "sensitivity", "hd95_mm")


def save_bar_charts(comparison: Comparison, path: Path) -> None:
    """A panel for each of the second paper's measures, one for speed and one for size."""
    from matplotlib.figure import Figure

    entries, targets = comparison.entries, list(comparison.entries[0].scores)
    figure = Figure(figsize=(max(11, 2 * len(targets)), 6.5), layout="constrained")
    *panels, speed, size = figure.subplots(2, 3).flat
    colours, width = [f"C{index}" for index in range(len(entries))], 0.8 / len(entries)
    for panel, measure in zip(panels, _MEASURES, strict=True):
        for index, entry in enumerate(entries):
            estimates = [entry.scores[target][measure] for target in targets]
            panel.bar(
                np.arange(len(targets)) + (index + 0.5) * width - 0.4,
                [nan if each.mean is None else each.mean for each in estimates],
                width,
                yerr=[each.margin or 0 for each in estimates],
                color=colours[index],
                label=entry.arch,
                error_kw={"linewidth": 0.8},
            )
        panel.set_xticks(
            range(len(targets)), targets, rotation=45 * (len(targets) > 4), parse_math=False
        )
        panel.set(title=TITLES[measure], ylim=(0, None if measure.endswith("_mm") else 1))
    names = [entry.arch for entry in entries]
    speed.bar(names, [entry.voxels_per_second / 1e6 for entry in entries], color=colours)
    speed.set_title("Training speed, million voxels a second")
    size.bar(names, [entry.parameters / 1e6 for entry in entries], color=colours)
    size.set_title("Parameters, millions")
    for panel in (speed, size):
        panel.tick_params(axis="x", labelrotation=30)
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *panels[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=len(entries),
        frameon=False,
    )
    figure.suptitle(
        f"{comparison.cases} {comparison.scored_on} cases; lines are 95% confidence intervals"
    )
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=110)
