from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import finevox
from finevox.cli import options
from finevox.cli.console import messages, results


def compare(
    dataset: Path,
    /,
    *,
    output: options.Output,
    archs: Annotated[tuple[str, ...], Parameter(name="--arch", show_default=False)] = (),
    time: str | None = None,
    steps: int | None = None,
    recipe: options.Recipe = "default",
    targets: options.Targets = (),
    structures: options.Structures = (),
    fold: int | None = None,
    cv: options.Folds = None,
    test: options.TestShare = None,
    ignore_label: options.IgnoreLabel = None,
    series: options.Series = None,
    orientation: options.Orientation = None,
    seed: int = 0,
    device: options.Device = "auto",
) -> None:
    """Train several architectures on one split, and give the papers' tables. It resumes.

    Args:
        dataset: A dataset's folder or zip, or a CSV manifest.
        output: Gets a run for each architecture, the tables and the bar charts.
        archs: Repeat it, or join names with commas. By default, the models of the recipe's paper.
        time: The time that each architecture gets.
        steps: Instead, the steps that each gets.
        fold: The fold to train (0 by default).
        seed: Decides the split, the first weights and the patches.
    """
    finevox.compare(
        dataset,
        output,
        archs=[name.strip() for names in archs for name in names.split(",")],
        recipe=recipe,
        time=time,
        steps=steps,
        targets=targets,
        structures=structures,
        fold=fold,
        cv=cv,
        test=test,
        ignore_label=ignore_label,
        series=series,
        orientation=orientation,
        seed=seed,
        device=device,
    )
    results.print((output / "comparison.md").read_text(encoding="utf-8"))
    messages.print(f"The tables and charts are in {output}: comparison.md, .json and .png.")
