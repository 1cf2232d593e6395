import logging
import os
from pathlib import Path
from time import monotonic
from typing import Annotated, Literal

from cyclopts import Parameter

import finevox
from finevox.cli import options
from finevox.cli.console import messages, results
from finevox.cli.tables import print_summary


def train(
    dataset: Path,
    /,
    *,
    output: options.Output,
    time: str | None = None,
    steps: int | None = None,
    arch: str | None = None,
    recipe: options.Recipe = "default",
    targets: options.Targets = (),
    structures: options.Structures = (),
    fold: int | Literal["all"] | None = None,
    cv: options.Folds = None,
    test: options.TestShare = None,
    ignore_label: options.IgnoreLabel = None,
    sparse: bool = False,
    start_from: Annotated[str | None, Parameter(name="--from")] = None,
    series: options.Series = None,
    orientation: options.Orientation = None,
    seed: int = 0,
    device: options.Device = "auto",
) -> None:
    """Train a model on labelled scans. The same command resumes an interrupted run.

    Args:
        dataset: A dataset's folder or zip, or a CSV manifest.
        output: The run's folder, which gets model.safetensors.
        time: A budget for the whole command, such as 90s, 10m or 2h.
        steps: Instead, the number of steps of each fold.
        arch: secdc, gfcn, 3d-unet, 2d-unet, cnn, 3d-fcn, 3dfcn-wc, 2d-fcn or segnet.
        fold: The fold to train (0 by default), or all to train on every case.
        sparse: Slices without any label count as unlabelled.
        start_from: A model to fine-tune, such as liver or a run, to new labels too.
        seed: Decides the split, the first weights and the patches.
    """
    started = monotonic()
    leads = os.environ.get("RANK", "0") == "0" or "MASTER_ADDR" not in os.environ
    if not leads:
        logging.getLogger("finevox").setLevel(logging.ERROR)
    model = finevox.train(
        dataset,
        output,
        time=time,
        steps=steps,
        arch=arch,
        recipe=recipe,
        targets=targets,
        structures=structures,
        fold=fold,
        cv=cv,
        test=test,
        ignore_label=ignore_label,
        sparse=sparse,
        start_from=start_from,
        series=series,
        orientation=orientation,
        seed=seed,
        device=device,
        started=started,
    )
    if not leads:
        return
    provenance = model.info.provenance
    messages.print(
        f"Trained for {provenance.steps:,} steps. The model and report.html are in {output}."
    )
    if provenance.unrefined:
        print_summary("Validation, before the refinement", provenance.unrefined)
        results.print(f"Refinement, fitted on these cases: {model.info.refinement}.\n")
    for title, summary in (("Validation", provenance.validation), ("Test", provenance.test)):
        if summary:
            print_summary(title, summary)
