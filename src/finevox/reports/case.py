"""`report`: one scan and its mask as a page with a viewer, or as a picture."""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from finevox import io
from finevox.datasets import find_masks
from finevox.datasets.masks import with_label_names
from finevox.errors import InputError
from finevox.files import PathLike, as_path, atomic_path, refuse_overwriting
from finevox.io import ReadOptions
from finevox.labels import label_values
from finevox.metrics.matching import match_targets
from finevox.metrics.scores import TITLES
from finevox.metrics.scoring import score_masks
from finevox.reports.pages import report_kind, write_page
from finevox.reports.pictures import figure
from finevox.reports.scene import Scene
from finevox.reports.viewer import viewer_data
from finevox.targets import Target, one_or_more
from finevox.volume import Volume


def report(
    image: Volume | PathLike,
    mask: Volume | PathLike,
    output: PathLike,
    *,
    truth: Volume | PathLike | None = None,
    targets: Sequence[Target | str] = (),
    ignore_label: int | None = None,
    title: str | None = None,
    structures: Sequence[str] = (),
    series: str | None = None,
    orientation: str | None = None,
) -> None:
    """Write an .html page that works offline, or a .png of key slices.

    Args:
        truth: With it, the report shows the errors and the measures too.
        targets: What to compare with the truth, as in `evaluate`; `ignore_label` likewise.
        title: By default, the name of the mask's file.
        structures: The mask's structures to take, as in `read`; the next two likewise.
    """
    output = as_path(output)
    report_kind(output, is_cohort=False)
    if targets and truth is None:
        raise InputError("--target says what to compare, so it needs --truth.")
    image = io.as_volume(image, series=series, orientation=orientation)
    if title is None:
        title = "Segmentation" if isinstance(mask, Volume) else io.case_name(Path(mask).absolute())
    mask, _ = _mask(mask, image, ReadOptions.of(None, orientation, structures))
    if truth is not None:
        truth, stated = _mask(truth, image, ReadOptions(None, orientation))
        ignore_label = stated if ignore_label is None else ignore_label
    refuse_overwriting([output], (p for each in (image, mask, truth) if each for p in each.paths))
    matches = match_targets(mask, truth, one_or_more(targets), ignore_label) if truth else []
    write_case(Scene.of(image, mask, truth, matches, ignore_label), output, title)


def write_case(scene: Scene, output: Path, title: str) -> None:
    if report_kind(output, is_cohort=False) == ".png":
        with atomic_path(output) as partial:
            partial.write_bytes(figure(scene))
        return
    scores = None
    if scene.mask and scene.truth:
        scores = score_masks(
            scene.mask, scene.truth, scene.structures, case=title, ignore_label=scene.ignore_label
        ).rows
    library = resources.files(__package__) / "niivue"
    write_page(
        output,
        "case.html",
        title=title,
        scene=scene,
        rows=_volumes_and_intensities(scene),
        scores=scores,
        titles=TITLES,
        picture=figure(scene, 400),
        data=viewer_data(scene),
        library=(library / "niivue.umd.js.gz").read_bytes(),
        licences=(library / "LICENSES.txt").read_text(encoding="utf-8"),
    )


def _mask(
    given: Volume | PathLike, scan: Volume, options: ReadOptions
) -> tuple[Volume, int | None]:
    """With its dataset's ignore label."""
    if isinstance(given, Volume):
        return with_label_names(given.as_mask()), None
    # A dataset around the file, or BraTS's way of naming it, names its labels.
    if len(cases := find_masks(as_path(given), options)) == 1:
        return cases[0].read_label(scan), cases[0].ignore_label
    return io.Reader(options, scan, is_mask=True).read(as_path(given)).as_mask(), None


def _volumes_and_intensities(scene: Scene) -> list[dict[str, Any]]:
    """For each structure, its millilitres and each channel's mean and deviation."""
    box = scene.labelled or (slice(0, 1),) * 3
    labels = scene.mask.array[box].T if scene.mask else np.zeros(0)
    inside, values = labels != 0, label_values(labels)
    which = np.searchsorted(values, labels[inside])
    channels = [a[box].T[inside].astype(float) for a in scene.channel_arrays]
    counts = np.bincount(which, minlength=len(values))
    sums = [[np.bincount(which, own**power, len(values)) for power in (1, 2)] for own in channels]
    rows = []
    for structure in scene.structures:
        is_own = np.isin(values, list(structure.predicted))
        voxels = counts[is_own].sum()
        voxels_or_one = max(voxels, 1)
        moments = [
            (a[is_own].sum() / voxels_or_one, b[is_own].sum() / voxels_or_one) for a, b in sums
        ]
        intensities = [_spread(*each, scene.in_hu) if voxels else None for each in moments]
        ml = voxels * scene.grid.voxel_mm3 / 1000
        rows.append({"structure": structure, "ml": ml, "intensities": intensities})
    return rows


def _spread(mean: float, mean_square: float, in_hu: bool) -> str:
    digits = 1 if in_hu or mean_square >= 100 else 3
    return f"{mean:,.{digits}f} ± {max(mean_square - mean**2, 0) ** 0.5:,.{digits}f}"
