"""`predict`: from paths of scans to files of masks."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from finevox import io
from finevox.datasets import Case, find_scans
from finevox.datasets.masks import PROBABILITIES_SUFFIX
from finevox.errors import InputError, OutputError
from finevox.files import PathLike, refuse_overwriting
from finevox.inference.completion import completed, find_drawn
from finevox.inference.model import Model, load_model
from finevox.io import ReadOptions
from finevox.io.names import ending
from finevox.io.probing import structure_values
from finevox.io.writing import ENDING_OF_FORMAT, check_writable, known_format, output_format
from finevox.parallel import map_ahead
from finevox.volume import Volume


def predict(
    inputs: PathLike | Iterable[PathLike],
    model: Model | PathLike,
    output: PathLike,
    *,
    probabilities: bool = False,
    tta: bool = False,
    keep: PathLike | None = None,
    ignore_label: int | None = None,
    format: str | None = None,
    reference: PathLike | None = None,
    series: str | None = None,
    orientation: str | None = None,
    device: str = "auto",
    on_progress: Callable[[int, int], None] | None = None,
) -> list[Path]:
    """Segment scans, write their masks, and return the masks' paths.

    A scan that cannot be used does not stop the others; the error at the end lists each.

    Args:
        inputs: Files, DICOM folders or zips, case folders, or folders of any of those.
        output: A file for one case, or a folder that gets `<case>.nii.gz`.
        probabilities: Also write `<mask>_probabilities.nii.gz`.
        tta: Average over test-time augmentations.
        keep: Sparse labels to complete, as a file or a folder by case name. Their labelled voxels
            stay: those that are not `ignore_label` or, without one, the slices that are not empty.
        format: As in `write`, and `reference` likewise.
        series: As in `read`, and `orientation` likewise.
    """
    if not isinstance(model, Model):
        model = load_model(model, device=device)
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [Path(p) for p in inputs]
    options = ReadOptions(series=series, orientation=orientation)
    cases = find_scans(paths, model.info.channel_names, options, skip=Path(output))
    targets = _output_paths(cases, Path(output), format)
    format = output_format(targets[0], format)
    series_scan = None if reference is None else io.read(reference, series=series)
    extras = [t.with_name(f"{io.case_name(t)}{PROBABILITIES_SUFFIX}.nii.gz") for t in targets]
    drawn = find_drawn(Path(keep), cases, options, ignore_label) if keep else {}
    refuse_overwriting(
        [*targets, *(extras if probabilities else ())],
        (p for case in (*cases, *drawn.values()) for p in case.paths),
    )
    _refuse_replacing_scans(targets, paths)
    failures = []
    scans = map_ahead(_read, cases, ahead=1)
    for done, (scan, target, extra) in enumerate(zip(scans, targets, extras, strict=True), start=1):
        try:
            if isinstance(scan, InputError):
                raise scan
            check_writable(scan, target, format, series_scan)
            prediction = model.predict(scan, tta=tta)
            mask = model.mask(prediction, scan)
            if labels := drawn.get(cases[done - 1].name):
                mask = completed(mask, labels, scan)
            io.write(mask, target, format=format, reference=series_scan)
            if probabilities:
                io.write(model.probabilities_of(prediction, scan), extra)
        except InputError as error:
            if len(cases) == 1:
                raise
            failures.append(f"  {error}")
        if on_progress:
            on_progress(done, len(cases))
    if failures:
        raise InputError(
            "\n".join([f"{len(failures)} of {len(cases)} cases got no mask:", *failures])
        )
    return targets


def _refuse_replacing_scans(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """The output is left out of the search for scans, so what it replaces there must be a mask."""
    folders = [path.resolve() for path in inputs if path.is_dir()]
    for output in outputs:
        if output.is_file() and any(map(output.resolve().is_relative_to, folders)):
            is_mask = structure_values(output) or (
                io.is_volume_file(output) and io.read(output).targets
            )
            if not is_mask:
                raise OutputError(
                    f"{output}: is an input and would be overwritten. Write elsewhere."
                )


def _read(case: Case) -> Volume | InputError:
    try:
        return case.read_image()
    except InputError as error:
        return error


def _output_paths(cases: Sequence[Case], output: Path, format: str | None) -> list[Path]:
    """A name with an ending is a file, and any other is a folder."""
    has_ending = ending(output) or output.suffix[1:].isalpha()
    if output.is_dir() or not (has_ending or output.exists()):
        own = ENDING_OF_FORMAT[known_format(format or "nifti")]
        return [output / f"{case.name}{own}" for case in cases]
    if len(cases) > 1:
        raise OutputError(
            f"{output}: is one file, but there are {len(cases)} cases. Name a folder."
        )
    return [output]
