"""The CRF that a scan gets when nobody has tuned one."""

from collections.abc import Mapping

from finevox.inference.info import CRFSettings
from finevox.inference.prediction import Prediction
from finevox.labels import label_counts
from finevox.modality import is_ct
from finevox.preprocess.plan import Normalisation
from finevox.records import validated
from finevox.volume import Volume

# Strong messages suit large organs in CT, and would outvote a small structure.
STRONG = CRFSettings(theta_alpha_mm=10, theta_beta=10, theta_gamma_mm=3, k1=4, k2=1)
_LARGE_ML = 400
# The first paper's window: centre 100 HU, width 500.
_SOFT_TISSUE = Normalisation(method="fixed", window=(-150, 350))


def default_settings(prediction: Prediction, given: Mapping[str, float]) -> CRFSettings:
    """The `given` settings, and for the others what suits them and the scan."""
    scan = prediction.scan
    if is_ct(scan):
        voxels = [count for own, count in label_counts(prediction.classes()).items() if own]
        if min(voxels, default=0) * scan.grid.voxel_mm3 > 1000 * _LARGE_ML:
            return validated(CRFSettings, STRONG.model_dump() | dict(given))
    # Even at its border a mask has a lead of over one logit, which a message must first undo.
    is_mask, usual = prediction.decided is not None, STRONG.model_dump() | {"theta_beta": 5}
    if "k2" in given:
        return validated(CRFSettings, usual | {"k1": 2.5 if is_mask else 1} | dict(given))
    chosen = validated(CRFSettings, usual | {"k1": 3 if is_mask else 2} | dict(given))
    return CRFSettings.by_contrast(chosen.theta_alpha_mm, chosen.theta_beta, chosen.k1)


def grey_rule(scan: Volume) -> Normalisation:
    """What grey levels 0 to 255 stand for."""
    return _SOFT_TISSUE if is_ct(scan) else Normalisation(method="standardise")
