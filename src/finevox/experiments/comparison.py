"""`compare`: several architectures on one split, with equal steps or equal time."""

import json
import logging
from collections.abc import Sequence
from math import prod
from typing import Any

from finevox.errors import InputError, unknown_name
from finevox.experiments import charts, tables
from finevox.experiments.results import MEASURES, Comparison, Entry, Estimate
from finevox.files import PathLike, as_path, read_text, write_text
from finevox.inference.model import Model
from finevox.nets import ARCHITECTURES
from finevox.nets.cost import multiply_adds
from finevox.progress import OnProgress
from finevox.targets import one_or_more
from finevox.training.recipe import Recipe, load_recipe
from finevox.training.train import train

log = logging.getLogger(__name__)
# The first of each paper's models is its own, and the others are measured against it.
PAPERS_MODELS = {
    "gfcn": ("gfcn", "3d-fcn", "3dfcn-wc", "2d-fcn", "segnet"),
    "secdc": ("secdc", "3d-unet", "2d-unet", "cnn"),
}


def compare(
    dataset: PathLike,
    folder: PathLike,
    *,
    archs: Sequence[str] = (),
    recipe: Recipe | PathLike = "default",
    on_progress: OnProgress | None = None,
    **options: Any,
) -> Comparison:
    """Train each architecture in `folder/<arch>`, and write the tables and charts beside them.

    No CRF or clean-up is fitted. The same call resumes, and keeps the runs that are finished.

    Args:
        archs: By default, the models of the paper that the recipe's architecture is from.
        options: Those of `train`. `time` or `steps` is what each architecture gets.
    """
    # Shrunken patches would favour networks that pool more axes, and blur their speeds.
    controlled = {"refine": False, "coarse_start": 0}
    folder, recipe = as_path(folder), load_recipe(recipe).model_copy(update=controlled)
    of_paper = next((each for each in PAPERS_MODELS.values() if recipe.arch in each), ())
    archs = list(dict.fromkeys(arch.lower() for arch in one_or_more(archs) or of_paper))
    for arch in archs:
        if arch not in ARCHITECTURES:
            raise unknown_name("architecture", arch, ARCHITECTURES)
    if not (options.get("time") or options.get("steps") or recipe.steps):
        raise InputError("Give --time or --steps, which each architecture then gets.")
    if recipe.split.fold == "all" and not (
        recipe.split.cv or recipe.split.test or options.get("test")
    ):
        raise InputError(
            "A comparison needs validation or test cases, and the recipe trains on all."
        )
    runs: dict[str, tuple[Model, dict[str, Any]]] = {}
    for arch in archs:
        log.info("Architecture %d of %d: %s.", len(runs) + 1, len(archs), arch)
        model = train(
            dataset,
            folder / arch,
            arch=arch,
            recipe=recipe,
            on_progress=on_progress,
            **options,
        )
        scored_on = "test" if model.info.provenance.test else "validation"
        runs[arch] = model, json.loads(read_text(folder / arch / f"{scored_on}.json"))
    baseline = runs[archs[0]][1]["cases"]
    entries = [_entry(model, results, baseline) for model, results in runs.values()]
    comparison = Comparison(scored_on, len({row["case"] for row in baseline}), entries)
    write_text(folder / "comparison.json", comparison.to_json())
    write_text(folder / "comparison.md", tables.markdown(comparison))
    charts.save_bar_charts(comparison, folder / "comparison.png")
    return comparison


def _entry(model: Model, results: dict[str, Any], baseline: list[dict[str, Any]]) -> Entry:
    plan, provenance, member = model.info.plan, model.info.provenance, model.members[0]
    scores, changes = {}, {}
    for target in results["summary"]:
        rows, base = (
            [row for row in each if row["target"] == target]
            for each in (results["cases"], baseline)
        )
        scores[target] = {
            name: Estimate.of([row[name] for row in rows if row[name] is not None])
            for name in MEASURES
        }
        pairs = [(own["dice"], other["dice"]) for own, other in zip(rows, base, strict=True)]
        # A structure that is rightly absent is as good as found, beside a model that invents it.
        differences = [
            (1 if a is None else a) - (1 if b is None else b)
            for a, b in pairs
            if (a, b) != (None, None)
        ]
        changes[target] = Estimate.of(differences)
    steps_per_second = provenance.steps / max(provenance.training_seconds, 0.01)
    return Entry(
        arch=plan.arch,
        plan=str(plan),
        parameters=sum(each.numel() for each in member.parameters()),
        multiply_adds=multiply_adds(member.network, plan.layout.inputs, plan.patch)
        / prod(plan.patch),
        steps=provenance.steps,
        voxels_per_second=steps_per_second * plan.batch * prod(plan.patch),
        steps_per_second=steps_per_second,
        scores=scores,
        dice_change=changes,
        confusion=results["confusion"],
    )
