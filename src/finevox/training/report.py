"""A run's report: its plan, its curves, its validation scores, and its best and worst cases."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from finevox.durations import format_duration
from finevox.inference.info import ModelInfo
from finevox.metrics import Scores
from finevox.preprocess.plan import Normalisation
from finevox.reports.cohort import scores_content
from finevox.reports.pages import write_page
from finevox.reports.plots import Curves
from finevox.training.checkpoint import FoldState

EXAMPLES = 4


def write_run_report(
    path: Path,
    info: ModelInfo,
    folds: Sequence[FoldState],
    scores: Scores,
    pictures: Mapping[str, bytes],
) -> None:
    content, provenance = scores_content(scores), info.provenance
    shown = [(row, pictures[row.case]) for row in content["rows"] if row.case in pictures]
    worst = min(EXAMPLES, (len(shown) + 1) // 2)
    logs = [fold.log for fold in folds]
    losses = [[(row.step, row.loss) for row in log] for log in logs]
    dice = [[(r.step, d) for r in log if (d := r.validation_dice) is not None] for log in logs]
    write_page(
        path,
        "run.html",
        title=f"Training run: {path.absolute().parent.name}",
        subtitle=(
            f"{provenance.steps:,} steps in {format_duration(provenance.training_seconds)} on the "
            f"{'GPU' if provenance.device == 'cuda' else 'CPU'}; {provenance.training_cases} "
            f"training and {len(content['rows'])} validation cases"
        ),
        facts=_facts(info),
        curves={"Training loss": Curves.of(losses), "Dice on validation patches": Curves.of(dice)},
        galleries={"The worst cases": shown[:worst], "The best cases": shown[worst:][::-1][:worst]},
        errors=[],
        **content,
    )


def _facts(info: ModelInfo) -> dict[str, str]:
    plan, by = info.plan, " \N{MULTIPLICATION SIGN} "
    folds = f", {info.members} folds" if info.members > 1 else ""
    return {
        "Network": f"{plan.arch}, widths {'-'.join(map(str, plan.layout.widths))}{folds}",
        "Voxels": f"{by.join(f'{mm:.3g}' for mm in plan.spacing_mm)} mm",
        "Batch": f"{plan.batch} patches of {by.join(map(str, plan.patch))}",
        "Channels": ", ".join(info.channel_names),
        "Intensities": "; ".join(dict.fromkeys(map(_scaling, plan.normalisation))),
        "Mirroring": ", ".join(("R-L", "A-P", "S-I")[axis] for axis in info.mirror_axes) or "none",
        "Refinement": str(info.refinement),
        "Seed": str(info.provenance.seed),
    }


def _scaling(rule: Normalisation) -> str:
    if rule.window is None:
        return "standardised scan by scan"
    return "clipped to {:g} to {:g}".format(*rule.window) + ", equalised" * (rule.method != "fixed")
