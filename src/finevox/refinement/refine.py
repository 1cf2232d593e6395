"""`refine`: the dense CRF on any model's output."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from finevox import io
from finevox.files import PathLike, as_path, refuse_overwriting
from finevox.io.writing import check_writable, output_format
from finevox.progress import shown
from finevox.refinement.defaults import default_settings
from finevox.refinement.foreign import as_prediction, read_output
from finevox.refinement.tuning import tune_crf
from finevox.volume import Volume

log = logging.getLogger(__name__)


def refine(
    image: Volume | PathLike,
    probabilities: Volume | PathLike,
    output: PathLike | None = None,
    *,
    settings: Mapping[str, float] | None = None,
    tune: tuple[PathLike, PathLike] | None = None,
    format: str | None = None,
    reference: Volume | PathLike | None = None,
    series: str | None = None,
    orientation: str | None = None,
    device: str = "auto",
) -> Volume:
    """The mask that a dense CRF makes of a model's output, on the image's grid.

    Args:
        image: A scan, or a case folder with one file for each channel.
        probabilities: Classes or nested regions in 4D, a foreground probability in 3D,
            nnU-Net's `.npz`, or a hard mask.
        output: Also write the mask here, with `format` and `reference` as in `write`.
        settings: Any of `theta_alpha_mm`, `theta_beta`, `theta_gamma_mm`, `k1` and `k2`, in
            place of the defaults, which suit the modality and the structures' sizes.
        tune: A dataset and the model's outputs for it, on which `tune_crf` chooses the rest.
    """
    scan = io.as_volume(image, series=series, orientation=orientation)
    if not isinstance(probabilities, Volume):
        probabilities = read_output(as_path(probabilities), scan, orientation)
    if path := as_path(output) if output else None:
        format = output_format(path, format)
        reference = None if reference is None else io.as_volume(reference, series=series)
        refuse_overwriting([path], probabilities.paths)
        check_writable(scan, path, format, reference)
    prediction, foreign = as_prediction(scan, probabilities, device)
    if tuned := tune_crf(*tune, device=device) if tune else {}:
        words = " ".join(f"--{name.replace('_', '-')}={value:g}" for name, value in tuned.items())
        log.info("To use these settings without tuning again, give %s", words)
    with shown("Refining"):
        classes = prediction.classes(default_settings(prediction, tuned | dict(settings or {})))
    mask = prediction.as_given(foreign.coding.decode(classes))
    mask = replace(mask, label_names=foreign.label_names, targets=foreign.targets)
    if path:
        io.write(mask, path, format=format, reference=reference)
    return mask
