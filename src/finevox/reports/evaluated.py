"""The report of `evaluate`, which gathers a picture of each case as that is scored."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from finevox.datasets import Case, find_scans
from finevox.files import PathLike, as_path
from finevox.io import ReadOptions, is_volume_file
from finevox.io.channels import split_channel
from finevox.metrics import Scores
from finevox.metrics.matching import Match
from finevox.reports.cohort import write_scores
from finevox.reports.pages import report_kind
from finevox.reports.pictures import thumbnail
from finevox.reports.scene import Scene
from finevox.volume import Volume

log = logging.getLogger(__name__)


class EvaluationReport:
    def __init__(self, path: Path, images: PathLike | None, options: ReadOptions) -> None:
        report_kind(path, is_cohort=True)
        self.path, self.images, self.pictures = path, images, dict[str, bytes]()
        self.scans: dict[str, Case] = {}
        if images:
            # One channel is enough for a picture, so `case_flair` stands for `case`.
            for case in find_scans([as_path(images)], (), replace(options, structures=())):
                self.scans[case.name] = case
                if is_volume_file(case.images[0]):
                    self.scans.setdefault(split_channel(case.images[0])[0], case)

    def add(
        self,
        name: str,
        mask: Volume,
        truth: Volume,
        matches: Sequence[Match],
        case: Case | None,
        ignore_label: int | None,
    ) -> None:
        if self.images:
            is_alone = len({id(each) for each in self.scans.values()}) == 1 and not self.pictures
            if not (case := next(iter(self.scans.values())) if is_alone else self.scans.get(name)):
                log.warning("%s: has no scan named %s, so its masks show alone.", self.images, name)
        scan = case.read_image() if case and case.images else None
        if scan is None and not (self.pictures or self.images):
            log.info("The report shows the masks alone. Name their scans with --images.")
        self.pictures[name] = thumbnail(Scene.of(scan, mask, truth, matches, ignore_label))

    def write(self, scores: Scores) -> None:
        write_scores(self.path, scores, self.pictures)
