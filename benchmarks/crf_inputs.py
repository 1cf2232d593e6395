"""Real output of coarse networks on full-size scans, and pydensecrf on the same features."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pydensecrf import densecrf

import finevox
from finevox.preprocess import intensity
from finevox.refinement.defaults import grey_rule


@dataclass(frozen=True)
class Job:
    dataset: str
    scan: str
    spacing_mm: float
    trained: str
    scored: str


# Chosen on the reduced validation cases, as those with which a CRF helps these networks.
SETTINGS = {"theta_alpha_mm": 10, "theta_beta": 10, "theta_gamma_mm": 3, "k1": 4, "k2": 1}
JOBS = {
    "ct": Job("liver", "native/3Dircadb1.17", 6, "liver=1,2", "liver=1:1,2"),
    "brats": Job("brain", "native/Brats18_CBICA_AQN_1", 4, "WT=1,2,3", "WT=1:1,2,4"),
}


def coarse_model(job: Job, data: Path, work: Path) -> finevox.Model:
    plan = {"spacing_mm": [job.spacing_mm] * 3, "patch": [32] * 3, "batch": 2}
    recipe = finevox.Recipe.model_validate({"refine": False, "plan": plan})
    run = work / f"coarse-{job.dataset}"
    return finevox.train(data / job.dataset, run, steps=400, recipe=recipe, targets=[job.trained])


def inputs(
    job: Job, data: Path, work: Path
) -> tuple[finevox.Volume, finevox.Volume, finevox.Volume]:
    """The scan, the probabilities and the truth, all in the scan's memory order."""
    case = finevox.open_dataset(data / job.scan).cases[0]
    scan = case.read_image().in_memory_order()
    return scan, coarse_model(job, data, work).probabilities(scan), case.read_label(scan)


def grey_image(scan: finevox.Volume) -> torch.Tensor:
    """The grey levels on which `finevox.refine` works."""
    return intensity.grey_image(scan.channel_arrays, (grey_rule(scan),) * scan.channels)


def pydensecrf(
    probabilities: np.ndarray,
    grey: np.ndarray,
    spacing_mm: tuple[float, ...],
    settings: dict[str, float],
) -> np.ndarray:
    """Five rounds on probabilities (classes, X, Y, Z) and grey levels (channels, X, Y, Z)."""
    classes, *shape = probabilities.shape
    positions = np.indices(shape, np.float32).reshape(3, -1) * np.float32(spacing_mm)[:, None]
    colours = grey.reshape(len(grey), -1) / np.float32(settings["theta_beta"])
    field = densecrf.DenseCRF(int(np.prod(shape)), classes)
    field.setUnaryEnergy(-np.log(probabilities.reshape(classes, -1).clip(1e-12)))
    field.addPairwiseEnergy(
        np.vstack([positions / settings["theta_alpha_mm"], colours]), settings["k1"]
    )
    field.addPairwiseEnergy(positions / settings["theta_gamma_mm"], settings["k2"])
    return np.reshape(field.inference(5), probabilities.shape)
