"""A comparison as the papers' tables, in Markdown."""

import re
from collections.abc import Iterable, Sequence

from finevox.experiments.results import MEASURES, Comparison, Estimate
from finevox.metrics.scores import TITLES


def markdown(comparison: Comparison) -> str:
    entries = comparison.entries
    parts = [
        f"Means over {comparison.cases} {comparison.scored_on} cases, "
        "with 95% confidence intervals.",
        "## Cost",
        _table(
            [
                "Model",
                "Parameters",
                "Multiply-adds a voxel",
                "Steps",
                "Steps/s",
                "Voxels/s",
                "Plan",
            ],
            (
                [
                    e.arch,
                    f"{e.parameters:,}",
                    f"{e.multiply_adds:,.0f}",
                    f"{e.steps:,}",
                    f"{e.steps_per_second:.2f}",
                    f"{e.voxels_per_second:,.0f}",
                    e.plan,
                ]
                for e in entries
            ),
        ),
    ]
    for target in entries[0].scores:
        rows = (
            [
                entry.arch,
                *(
                    _cell(entry.scores[target][name], ".1f" if name.endswith("_mm") else ".3f")
                    for name in MEASURES
                ),
                "" if entry is entries[0] else _cell(entry.dice_change[target], "+.3f"),
            ]
            for entry in entries
        )
        header = ["Model", *(TITLES[name] for name in MEASURES), f"Dice less {entries[0].arch}'s"]
        parts += [f"## Accuracy: {_escaped(target)}", _table(header, rows)]
    for entry in entries:
        names = [_escaped(name) for name in entry.confusion["names"]]
        counts = zip(names, entry.confusion["voxels"], strict=True)
        rows = ([name, *(f"{count:,}" for count in row)] for name, row in counts)
        parts += [
            f"## Confusion matrix: {entry.arch}",
            _table(["True / predicted voxels", *names], rows),
        ]
    return "\n\n".join(parts) + "\n"


def _cell(estimate: Estimate, style: str) -> str:
    margin = "" if estimate.margin is None else f" ± {estimate.margin:{style.lstrip('+')}}"
    return "-" if estimate.mean is None else f"{estimate.mean:{style}}{margin}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#!])", r"\\\1", " ".join(text.split()))
