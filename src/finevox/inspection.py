"""`inspect`: what a scan, a mask, a model or a dataset holds. It gives no patient identifier."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from finevox.datasets import Dataset
from finevox.datasets.checks import survey
from finevox.datasets.layouts import find_dataset
from finevox.files import PathLike, as_path
from finevox.geometry import Reorientation
from finevox.inference.locating import is_model, model_path
from finevox.inference.model_file import ModelFile
from finevox.io import ReadOptions, is_volume_file, read
from finevox.labels import label_counts
from finevox.progress import OnCount, shown
from finevox.targets import with_unnamed
from finevox.volume import Volume


def inspect(
    path: PathLike,
    *,
    series: str | None = None,
    orientation: str | None = None,
    structures: Sequence[str] = (),
    reference: PathLike | None = None,
    on_progress: OnCount | None = None,
) -> dict[str, Any]:
    """Facts as plain JSON data. Their "kind" is scan, mask, model or dataset.

    A dataset's "problems" lists all that is wrong with it. The options are those of `read`.
    """
    if is_model(path):
        file = ModelFile.read(model_path(path))
        weights = sum(array.size for array in file.weights.values())
        return {"kind": "model", "card": {}, "weights": weights} | file.info.model_dump(mode="json")
    path = as_path(path)
    options = ReadOptions.of(series, orientation, structures)
    if dataset := None if is_volume_file(path) else find_dataset(path, options):
        with shown("Checking", unless=on_progress) as display:
            return _dataset_facts(dataset, on_progress or display.count)
    return _volume_facts(
        read(
            path, series=series, orientation=orientation, structures=structures, reference=reference
        )
    )


def _volume_facts(volume: Volume) -> dict[str, Any]:
    turn = Reorientation.to_ras(volume.affine).inverse()
    values = array = volume.array
    if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
        values = array[finite]
    facts = {
        "kind": "scan",
        "format": volume.source and volume.source.format,
        "modality": volume.modality,
        "shape": list(volume.grid.shape),
        "channels": list(volume.channel_names) or volume.channels,
        "spacing_mm": np.round(volume.spacing_mm, 5).tolist(),
        "orientation": "".join(
            ("RL", "AP", "SI")[a][f] for a, f in zip(turn.order, turn.flips, strict=True)
        ),
        "affine": volume.affine.round(6).tolist(),
        "type": str(array.dtype),
        "min": values.min().item() if values.size else None,
        "max": values.max().item() if values.size else None,
        "mean": round(float(values.mean(dtype=float)), 5) if values.size else None,
        "not_finite": array.size - values.size,
    }
    if volume.looks_like_mask:
        counts = label_counts(array)
        targets = with_unnamed(volume.targets, counts)
        voxels = [sum(counts[value] for value in target.values) for target in targets]
        facts["kind"] = "mask"
        facts["structures"] = {
            target.name: {
                "values": list(target.values),
                "voxels": own,
                "ml": round(own * volume.grid.voxel_mm3 / 1000, 3),
            }
            for target, own in zip(targets, voxels, strict=True)
        }
    return facts


def _dataset_facts(dataset: Dataset, on_progress: OnCount) -> dict[str, Any]:
    found = survey(dataset, on_progress=on_progress)
    spacings = [each.spacing_mm for each in found.facts.values()]
    cases_with = Counter(
        target.name
        for each in found.facts.values()
        for target in found.targets
        if set(target.values) & set(each.label_values)
    )
    return {
        "kind": "dataset",
        "layout": dataset.layout,
        "cases": len(dataset.cases),
        "patients": len({case.patient or case.name for case in dataset.cases}),
        "modality": found.modality,
        "channels": list(dataset.channel_names),
        "median_spacing_mm": np.median(spacings, axis=0).round(3).tolist() if spacings else None,
        "targets": {
            t.name: {"values": list(t.values), "cases": cases_with[t.name]} for t in found.targets
        },
        "problems": [
            {"severity": each.severity, "case": each.case, "message": str(each)}
            for each in found.problems
        ],
    }
