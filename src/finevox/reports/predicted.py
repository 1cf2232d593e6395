"""The report of `predict`, from the masks that it has written."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from finevox.datasets import Case
from finevox.reports.case import write_case
from finevox.reports.cohort import write_volumes
from finevox.reports.pictures import thumbnail
from finevox.reports.scene import Scene


def report_predictions(
    path: Path,
    cases: Sequence[Case],
    masks: Mapping[str, Path],
    volumes_ml: Mapping[str, Mapping[str, float]],
    errors: Sequence[str],
) -> None:
    """`masks` and `volumes_ml` hold, by name, the cases that have a mask."""
    by_name = {case.name: case for case in cases}

    def scene(name: str) -> Scene:
        scan = by_name[name].read_image()
        return Scene.of(scan, Case(name, (), masks[name]).read_label(scan))

    if len(cases) == 1:
        write_case(scene(cases[0].name), path, cases[0].name)
    else:
        write_volumes(path, volumes_ml, lambda name: thumbnail(scene(name)), errors)
