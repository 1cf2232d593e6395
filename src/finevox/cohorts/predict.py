"""`predict`: from paths of scans to files of masks."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from importlib.util import find_spec
from typing import TYPE_CHECKING

from finevox.cohorts import receipts
from finevox.cohorts.completion import find_drawn
from finevox.cohorts.jobs import Job, Segmented, run_jobs
from finevox.cohorts.outputs import output_paths, refuse_replacing_scans
from finevox.datasets import Case, Dataset, find_scans
from finevox.datasets.masks import probabilities_path, receipt_path
from finevox.errors import InputError
from finevox.files import PathLike, as_path, refuse_overwriting, remove_partials
from finevox.inference.info import Backend
from finevox.inference.model_file import ModelFile
from finevox.io import ReadOptions
from finevox.io.writing import output_format
from finevox.progress import OnCount, shown
from finevox.reports.pages import report_kind
from finevox.targets import one_or_more

if TYPE_CHECKING:
    from finevox.inference.model import Model

log = logging.getLogger(__name__)


class CohortError(InputError):
    """Some cases got no mask. `results` has every case, each with its `error` if it has one."""

    def __init__(self, results: list[Segmented]) -> None:
        causes = [f"  {each.error}" for each in results if each.error]
        heading = f"{len(causes)} of {len(results)} cases got no mask:"
        super().__init__("\n".join([heading, *causes]) if len(results) > 1 else causes[0].strip())
        self.results = results


def predict(
    inputs: PathLike | Dataset | Iterable[PathLike],
    model: "Model | PathLike",
    output: PathLike,
    *,
    probabilities: bool = False,
    report: PathLike | None = None,
    tta: bool = False,
    keep: PathLike | None = None,
    ignore_label: int | None = None,
    format: str | None = None,
    reference: PathLike | None = None,
    series: str | None = None,
    orientation: str | None = None,
    device: str = "auto",
    backend: Backend = "auto",
    scheduler: str | None = None,
    workers: int | None = None,
    on_progress: OnCount | None = None,
) -> list[Segmented]:
    """Segment scans, write their masks, and return each mask's path and volumes.

    A scan that cannot be used does not stop the others; a `CohortError` at the end lists each.

    Args:
        inputs: Files, DICOM folders or zips, case folders, or folders of any of those.
        output: A file for one case, or a folder that gets `<case>.nii.gz` and `volumes.csv`.
            There, masks that were made from the same input and model are kept.
        probabilities: Also write `<mask>_probabilities.nii.gz`.
        report: Also write this page: a viewer for one case, and an overview for several.
        tta: Average over test-time augmentations.
        keep: Sparse labels to complete, as a file or a folder by case name. Their labelled voxels
            stay: those that are not `ignore_label` or, without one, the slices that are not empty.
        format: As in `write`, and `reference` likewise.
        series: As in `read`, and `orientation` likewise.
        scheduler: The address of a Dask cluster to do the work.
        workers: Instead, start a cluster of this many processes on this machine.
    """
    is_spread = _is_spread(scheduler, workers)
    file = ModelFile.named(model) if isinstance(model, str | os.PathLike) else model.file
    output, options = as_path(output), ReadOptions.of(series, orientation)
    if isinstance(inputs, Dataset):
        paths, cases = [inputs.root], list(inputs.cases)
    else:
        paths = [as_path(each) for each in one_or_more(inputs)]
        cases = find_scans(paths, file.info.channel_names, options, skip=output)
    if report:
        report_kind(as_path(report), is_cohort=len(cases) > 1)
    masks = output_paths(cases, output, format)
    drawn = find_drawn(as_path(keep), cases, options, ignore_label) if keep else {}
    is_folder = masks != [output]
    maker = f"{version('finevox')} {file.digest}" if is_folder else None
    jobs = [
        Job(
            case,
            mask,
            output_format(mask, format),
            probabilities=probabilities_path(mask) if probabilities else None,
            drawn=drawn.get(case.name),
            reference=None if reference is None else as_path(reference),
            tta=tta,
            maker=maker,
        )
        for case, mask in zip(cases, masks, strict=True)
    ]
    written = [*masks, *(job.probabilities for job in jobs if job.probabilities)]
    written += [output / receipts.VOLUMES_NAME] if is_folder else []
    refuse_overwriting(written, [*paths, *(p for c in (*cases, *drawn.values()) for p in c.paths)])
    refuse_replacing_scans(masks, paths)
    remove_partials([*written, *map(receipt_path, masks)])

    def load() -> "Model":
        # Up to here nothing has needed torch, so mistakes are told at once.
        from finevox.inference.model import Model

        return model if isinstance(model, Model) else Model.of(file, device, backend)

    with shown("Segmenting", unless=on_progress) as display:
        if is_spread:
            from finevox.cohorts.cluster import run_on_cluster

            backend = getattr(model, "backend", backend)
            coming = run_on_cluster(
                jobs, file, device=device, backend=backend, scheduler=scheduler, workers=workers
            )
        else:
            coming = run_jobs(jobs, load)
        results = _collected(coming, cases, on_progress or display.count)
    if is_folder:
        receipts.write_volumes(output)
    errors = [each.error for each in results if each.error]
    if report and (made := [each for each in results if not each.error]):
        from finevox.reports.predicted import report_predictions

        # An error's further lines may quote a header, which no report may.
        mask_of, volumes_ml = {e.case: e.path for e in made}, {e.case: e.volumes_ml for e in made}
        with shown("Drawing the report", unless=on_progress):
            report_predictions(
                as_path(report), cases, mask_of, volumes_ml, [e.splitlines()[0] for e in errors]
            )
    if errors:
        raise CohortError(results)
    return results


def _is_spread(scheduler: str | None, workers: int | None) -> bool:
    if scheduler and workers is not None:
        raise InputError("Give either --scheduler or --workers, not both.")
    if workers is not None and workers < 1:
        raise InputError(f"--workers is {workers}, expected 1 or more.")
    if (scheduler or workers) and not find_spec("distributed"):
        raise InputError('A cluster needs Dask. Install it with: pip install "dask[distributed]"')
    return bool(scheduler or workers)


def _collected(
    coming: Iterator[Segmented],
    cases: Sequence[Case],
    on_progress: OnCount,
) -> list[Segmented]:
    results = {}
    for result in coming:
        results[result.case] = result
        if result.volumes_ml and not any(result.volumes_ml.values()):
            sought = " or ".join(result.volumes_ml) if len(result.volumes_ml) < 4 else "structure"
            log.warning("%s: no %s was found, so its mask is empty.", result.case, sought)
        on_progress(len(results), len(cases))
    if reused := sum(result.reused for result in results.values()):
        log.info("Kept %d mask(s) that were made from the same input and model.", reused)
    return [results[case.name] for case in cases]
