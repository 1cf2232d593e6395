"""The CRF that a scan gets when nobody has tuned one."""

from finevox.inference.info import CRFSettings
from finevox.inference.prediction import Prediction
from finevox.labels import label_counts
from finevox.modality import is_ct
from finevox.preprocess.plan import Normalisation
from finevox.volume import Volume

GENTLE = CRFSettings(theta_alpha_mm=10, theta_beta=5, theta_gamma_mm=3, k1=1, k2=0)
# Strong messages suit large organs in CT, and would outvote a small structure.
STRONG = CRFSettings(theta_alpha_mm=10, theta_beta=10, theta_gamma_mm=3, k1=4, k2=1)
_LARGE_ML = 400
# The first paper's window: centre 100 HU, width 500.
_SOFT_TISSUE = Normalisation(method="fixed", window=(-150, 350))


def default_settings(prediction: Prediction) -> CRFSettings:
    scan, is_mask = prediction.scan, prediction.decided is not None
    # Even at its border a mask has a lead of over one logit, which a message must first undo.
    gentle = GENTLE.model_copy(update={"k1": GENTLE.k1 + 1.5 * is_mask})
    if not is_ct(scan):
        return gentle
    voxels = [count for own, count in label_counts(prediction.classes()).items() if own]
    return STRONG if min(voxels, default=0) * scan.grid.voxel_mm3 > 1000 * _LARGE_ML else gentle


def grey_rule(scan: Volume) -> Normalisation:
    """What grey levels 0 to 255 stand for."""
    return _SOFT_TISSUE if is_ct(scan) else Normalisation(method="standardise")
