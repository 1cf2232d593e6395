"""`refine`: the dense CRF on any model's output."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from finevox import io
from finevox.datasets import Case, open_dataset
from finevox.datasets.masks import find_outputs
from finevox.devices import choose_device
from finevox.errors import InputError
from finevox.files import PathLike
from finevox.geometry import Array, Reorientation
from finevox.inference.fitting import MIN_CASES, Example, fit_crf
from finevox.inference.foreign import Foreign, interpret, read_output
from finevox.inference.info import CRFSettings
from finevox.inference.model import on_grid_of
from finevox.inference.prediction import Prediction
from finevox.modality import is_ct
from finevox.preprocess.coding import Coding
from finevox.preprocess.frame import Frame
from finevox.preprocess.plan import Normalisation
from finevox.records import describe_invalid
from finevox.targets import Target
from finevox.volume import Volume, label_counts, label_values

log = logging.getLogger(__name__)
GENTLE = CRFSettings(theta_alpha_mm=10, theta_beta=5, theta_gamma_mm=3, k1=1, k2=0)
# Strong messages suit large organs in CT, and would outvote a small structure.
STRONG = CRFSettings(theta_alpha_mm=10, theta_beta=10, theta_gamma_mm=3, k1=4, k2=1)
_LARGE_ML = 400
# The first paper's window: centre 100 HU, width 500.
_SOFT_TISSUE = Normalisation(method="fixed", window=(-150, 350))
_BLUR_MM = 3.0
_MAX_TUNING_BYTES = 4 << 30


def refine(
    image: Volume | PathLike,
    probabilities: Volume | PathLike,
    *,
    settings: Mapping[str, float] | None = None,
    series: str | None = None,
    orientation: str | None = None,
    device: str = "auto",
) -> Volume:
    """The mask that a dense CRF makes of a model's output, on the image's grid.

    Args:
        image: A scan, or a case folder with one file for each channel.
        probabilities: Classes or nested regions in 4D, a foreground probability in 3D,
            nnU-Net's `.npz`, or a hard mask.
        settings: Any of `theta_alpha_mm`, `theta_beta`, `theta_gamma_mm`, `k1` and `k2`, in
            place of the defaults, which suit the modality and the structures' sizes.
    """
    scan = (
        image
        if isinstance(image, Volume)
        else io.read(image, series=series, orientation=orientation)
    )
    if not isinstance(probabilities, Volume):
        probabilities = read_output(Path(probabilities), scan, orientation)
    prediction, foreign = _as_prediction(scan, probabilities, device)
    try:
        crf = CRFSettings.model_validate(
            default_settings(prediction, foreign.is_mask).model_dump() | dict(settings or {})
        )
    except ValidationError as error:
        raise InputError(f"{describe_invalid(error, CRFSettings)}.") from error
    classes = prediction.classes(crf)
    mask = on_grid_of(scan, foreign.coding.decode(classes), prediction)
    return replace(mask, label_names=foreign.label_names, targets=foreign.targets)


def default_settings(prediction: Prediction, is_mask: bool) -> CRFSettings:
    scan = prediction.scan
    # Even at its border a mask has a lead of over one logit, which a message must first undo.
    gentle = GENTLE.model_copy(update={"k1": GENTLE.k1 + 1.5 * is_mask})
    if not is_ct(scan):
        return gentle
    voxels = [count for own, count in label_counts(prediction.classes()).items() if own]
    return STRONG if min(voxels, default=0) * scan.grid.voxel_mm3 > 1000 * _LARGE_ML else gentle


def grey_rule(scan: Volume) -> Normalisation:
    """What grey levels 0 to 255 stand for."""
    return _SOFT_TISSUE if is_ct(scan) else Normalisation(method="standardise")


def tune_crf(
    dataset: PathLike,
    outputs: PathLike,
    *,
    device: str = "auto",
    on_progress: Callable[[int, int], None] | None = None,
) -> dict[str, float]:
    """The settings that best refine a model's `outputs` for the labelled cases of `dataset`.

    `outputs` is a folder with a file for each case. Where no CRF clearly helps, k1 and k2 are 0.
    """
    cases = {case.name: case for case in open_dataset(dataset).cases}
    pairs = [
        (cases[name], path) for name, path in find_outputs(Path(outputs)).items() if name in cases
    ]
    if len(pairs) < MIN_CASES:
        raise InputError(
            f"{outputs}: has outputs for {len(pairs)} of the cases in {dataset}, and tuning needs "
            f"{MIN_CASES}. Files are matched by case name."
        )
    examples = list(_examples(pairs, device))
    default = default_settings(examples[0].prediction, is_mask=False)
    best, masks = fit_crf(examples, blur_mm=_BLUR_MM, first=default, on_progress=on_progress)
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
        prediction, foreign = _as_prediction(scan, read_output(path, scan, None), device)
        truth = case.read_label(prediction.scan)
        held += prediction.coarse.nbytes + 2 * prediction.scan.array.nbytes
        yield Example(
            prediction, _truth_coding(foreign, case, truth).encode(truth.array, case.ignore_label)
        )


def _truth_coding(foreign: Foreign, case: Case, truth: Volume) -> Coding:
    """Unnamed channels stand for the dataset's targets or labels, in their order."""
    if foreign.targets or foreign.is_mask:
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


def _as_prediction(scan: Volume, output: Volume, device: str) -> tuple[Prediction, Foreign]:
    ordered = scan.require_finite().in_memory_order()
    foreign = interpret(output.aligned_to(ordered))
    frame = Frame(
        ordered.grid, ordered.grid.box, ordered.grid.shape, Reorientation.to_ras(ordered.affine)
    )
    values = foreign.probabilities.to(choose_device(device))
    return Prediction(
        ordered, frame, values, foreign.coding, (grey_rule(scan),) * scan.channels
    ), foreign
