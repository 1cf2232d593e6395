"""What a model takes over from the one that it starts from."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from finevox.datasets.facts import Survey
from finevox.errors import InputError
from finevox.inference.info import ModelInfo
from finevox.inference.model import Model
from finevox.preprocess.choices import Choices
from finevox.preprocess.coding import Coding
from finevox.preprocess.fingerprint import Fingerprint, sided_axes
from finevox.preprocess.plan import Normalisation, Plan
from finevox.preprocess.planner import fit_normalisation
from finevox.targets import name_key
from finevox.training.recipe import Recipe


def inherited_plan(
    start_from: ModelInfo, found: Survey, training: Sequence[Fingerprint], coding: Coding
) -> Plan:
    plan, channels = start_from.plan, len(training[0].intensities)
    is_ct = np.mean([case.is_ct for case in training]) > 0.5
    if channels != plan.layout.inputs or is_ct != bool(plan.normalisation[0].window):
        raise InputError(
            f"{found.dataset.root}: has {channels} channel(s) and is {'' if is_ct else 'not '}CT, "
            f"and the model to start from takes {start_from.modality or 'other'} scans with "
            f"{', '.join(start_from.channel_names)}."
        )
    return plan.model_copy(
        update={
            "normalisation": tuple(
                map(_widened, plan.normalisation, fit_normalisation(training, Choices()))
            ),
            "layout": replace(plan.layout, outputs=coding.outputs),
            "sided_axes": sided_axes(training, coding.targets),
            "crop": plan.crop and all(case.labels_in_content for case in training),
        }
    )


# At the gentle rate, a short run never learns small new structures.
_NEW_TARGETS_FACTOR = 3


def adapted_recipe(recipe: Recipe, start_from: ModelInfo, info: ModelInfo) -> Recipe:
    rate = recipe.optimiser.learning_rate * recipe.optimiser.fine_tuning
    if _outputs(start_from) != _outputs(info):
        rate *= _NEW_TARGETS_FACTOR
    optimiser = recipe.optimiser.model_copy(update={"learning_rate": rate})
    return recipe.model_copy(update={"optimiser": optimiser, "coarse_start": 0})


def inherited_weights(start_from: Model, info: ModelInfo) -> dict[str, Tensor]:
    """Those of its first fold, without the last layers if they are for other targets."""
    weights = start_from.members[0].state_dict()
    if _outputs(start_from.info) == _outputs(info):
        return weights
    return {k: v for k, v in weights.items() if not k.startswith(("network.head.", "crf.k0"))}


def inherited_card(start_from: ModelInfo | None) -> dict[str, str]:
    """Fine-tuned weights still owe their credit and terms to the first data."""
    card = start_from.card if start_from else {}
    return {key: card[key] for key in ("credit", "terms") if key in card}


def _widened(rule: Normalisation, own: Normalisation) -> Normalisation:
    """A CT window that would clip the new labels' typical value grows to hold them."""
    if rule.window and own.window and not rule.window[0] < own.mean < rule.window[1]:
        window = min(rule.window[0], own.window[0]), max(rule.window[1], own.window[1])
        return rule.model_copy(update={"window": window})
    return rule


def _outputs(info: ModelInfo) -> tuple[object, ...]:
    return Coding(info.targets).nested, *(name_key(target.name) for target in info.targets)
