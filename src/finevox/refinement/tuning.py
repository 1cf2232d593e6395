"""`tune_crf`: the settings that best refine any model's outputs."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from finevox.datasets import Case, open_dataset
from finevox.datasets.masks import find_outputs
from finevox.errors import InputError
from finevox.files import PathLike, as_path
from finevox.geometry import Array
from finevox.labels import label_values
from finevox.preprocess.coding import Coding
from finevox.progress import OnCount, shown
from finevox.refinement.defaults import default_settings
from finevox.refinement.fitting import MIN_CASES, Example, fit_crf
from finevox.refinement.foreign import Foreign, as_prediction, read_output
from finevox.targets import Target
from finevox.volume import Volume

log = logging.getLogger(__name__)

_BLUR_MM = 10 / 3
_MAX_TUNING_BYTES = 4 << 30


def tune_crf(
    dataset: PathLike,
    outputs: PathLike,
    *,
    device: str = "auto",
    on_progress: OnCount | None = None,
) -> dict[str, float]:
    """The settings that best refine a model's `outputs` for the labelled cases of `dataset`.

    `outputs` is a folder with a file for each case. Where no CRF clearly helps, k1 and k2 are 0.
    """
    cases = {case.name: case for case in open_dataset(dataset).cases}
    pairs = [
        (cases[name], path)
        for name, path in find_outputs(as_path(outputs)).items()
        if name in cases
    ]
    if len(pairs) < MIN_CASES:
        raise InputError(
            f"{outputs}: has outputs for {len(pairs)} of the cases in {dataset}, and tuning needs "
            f"{MIN_CASES}. Files are matched by case name."
        )
    with shown("Tuning", unless=on_progress) as display:
        examples = list(_examples(pairs, device))
        default = default_settings(examples[0].prediction, {})
        best, masks = fit_crf(
            examples, blur_mm=_BLUR_MM, first=default, on_progress=on_progress or display.count
        )
    before = _mean_dice(examples, [example.prediction.classes() for example in examples])
    log.info(
        "Mean Dice of %d cases: %.4f before, %.4f after.",
        len(examples),
        before,
        _mean_dice(examples, masks),
    )
    return best.model_dump() if best else default.model_dump() | {"k1": 0.0, "k2": 0.0}


def _examples(pairs: Iterable[tuple[Case, Path]], device: str) -> Iterable[Example]:
    held = 0
    for count, (case, path) in enumerate(pairs):
        if held > _MAX_TUNING_BYTES and count >= MIN_CASES:
            log.info("Tuning on the first %d cases, which fill the memory set aside.", count)
            return
        scan = case.read_image()
        prediction, foreign = as_prediction(scan, read_output(path, scan, None), device)
        truth = case.read_label(prediction.scan)
        held += prediction.coarse.nbytes + 2 * prediction.scan.array.nbytes
        yield Example(
            prediction, _truth_coding(foreign, case, truth).encode(truth.array, case.ignore_label)
        )


def _truth_coding(foreign: Foreign, case: Case, truth: Volume) -> Coding:
    """Unnamed channels stand for the dataset's targets or labels, in their order."""
    if foreign.targets or foreign.classes is not None:
        return foreign.coding
    values = {value for value in label_values(truth.array) if value != case.ignore_label}
    if len(foreign.coding.targets) == 1 and values:
        return Coding((Target("foreground", tuple(values)),))
    own = Coding(case.targets) if case.targets else foreign.coding
    if (
        np.array_equal(own.membership, foreign.coding.membership)
        and values <= own.class_of_value.keys()
    ):
        return own
    raise InputError(
        f"{case.name}: the output's {len(foreign.coding.targets)} structure(s) do not match its "
        f"labels ({' '.join(map(str, case.targets or sorted(values)))})."
    )


def _mean_dice(examples: list[Example], masks: list[Array]) -> float:
    scores = [example.dice(mask) for example, mask in zip(examples, masks, strict=True)]
    return float(np.nanmean(np.concatenate(scores)))
