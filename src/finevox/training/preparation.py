"""From a dataset to a plan and a cache."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil, prod

import numpy as np
from torch import Tensor

from finevox.datasets import Case, Dataset
from finevox.datasets.checks import survey
from finevox.datasets.facts import Survey
from finevox.datasets.splits import Split, choose_split
from finevox.devices import memory_bytes, voxels_per_second
from finevox.durations import format_duration
from finevox.errors import InputError, listed
from finevox.geometry import Array
from finevox.inference.info import ModelInfo
from finevox.inference.pieces import piece_sizes
from finevox.inference.screening import with_channels
from finevox.io.channels import channel_key
from finevox.parallel import map_ahead
from finevox.preprocess.coding import IGNORED, Coding
from finevox.preprocess.fingerprint import Fingerprint, fingerprint
from finevox.preprocess.frame import Frame
from finevox.preprocess.planner import make_plan, work_of_steps
from finevox.progress import OnProgress, Progress
from finevox.refinement.fitting import Anatomy
from finevox.targets import Target
from finevox.training.cache import write_cache
from finevox.training.clock import Clock, too_little_time
from finevox.training.fine_tuning import inherited_card, inherited_plan
from finevox.training.request import Request
from finevox.training.run_folder import RunFolder, Setup
from finevox.training.team import Team
from finevox.volume import Volume

log = logging.getLogger(__name__)
_CASES_WITH_LABELS_KEPT = 16
# Checking, caching and validating, in units of the time that checking takes.
_PREPARATION_PER_CHECK = 4
# Without a budget, the network sees each voxel about this often, within these limits.
_DEFAULT_PASSES, _DEFAULT_SECONDS = 30, (120, 7200)


def prepare(
    dataset: Dataset,
    request: Request,
    folder: RunFolder,
    *,
    team: Team,
    clock: Clock,
    start_from: ModelInfo | None,
    on_progress: OnProgress,
) -> Setup:
    """Check the dataset, plan from its training cases alone, and write the cache."""
    recipe = request.recipe
    split = choose_split(dataset, recipe.split, request.seed)
    started = time.monotonic()
    found, prints = _examine(dataset, split, clock, on_progress)
    if (merged := _with_duplicates_joined(dataset, found)) is not None:
        split = choose_split(merged, recipe.split, request.seed)
    training = [prints[name] for name in dict.fromkeys(n for f in split.folds for n in f.train)]
    coding = Coding(_targets(found, training))
    seconds, rate = request.seconds, team.size * voxels_per_second(team.device)
    if not seconds and not request.steps:
        voxels = sum(prod(case.shape) for case in training)
        seconds = np.clip(_DEFAULT_PASSES * voxels / rate, *_DEFAULT_SECONDS) * len(split.folds)
        seconds = 60.0 * ceil((seconds + _PREPARATION_PER_CHECK * clock.elapsed) / 60)
        log.info("No --time was given; this data and device get %s.", format_duration(seconds))
    on_progress(Progress("Planning", 0))
    if start_from:
        plan = inherited_plan(start_from, found, training, coding)
        plan = plan.model_copy(update={"batch": ceil(plan.batch / team.size) * team.size})
    else:
        steps_work = max(work_of_steps(request.steps or 0), 50 * rate / team.size)
        plan = make_plan(
            training,
            coding,
            arch=recipe.arch,
            work=0.9 * seconds * rate / len(split.folds) if seconds else steps_work,
            memory_bytes=memory_bytes(team.device),
            choices=recipe.plan,
            ranks=team.size,
        )
    info = ModelInfo(
        plan=plan,
        channel_names=_channel_names(found, start_from),
        modality=found.modality or ("CT" if plan.normalisation[0].window else None),
        targets=coding.targets,
        label_names=_written_names(coding, found.label_names),
        mirror_axes=tuple(a for a in recipe.augmentation.mirror if a not in plan.sided_axes),
        members=len(split.folds),
        requires=("hounsfield",) if all(case.is_in_hu for case in prints.values()) else (),
        card=inherited_card(start_from),
    )
    cases = [case for case in dataset.cases if case.name not in split.test]
    anatomy = fill_cache(cases, info, folder, on_progress)
    return Setup(
        request=request,
        split=split,
        info=info,
        anatomy=anatomy,
        cached=tuple(case.name for case in cases),
        seconds=seconds,
        seconds_per_case=(time.monotonic() - started) / len(dataset.cases),
    )


def fill_cache(
    cases: Sequence[Case], info: ModelInfo, folder: RunFolder, on_progress: OnProgress
) -> dict[str, Anatomy]:
    """Write the cache, and note on the way how each target falls into pieces."""
    coding = Coding(info.targets)
    pieces_ml: list[list[Array]] = [[] for _ in info.targets]

    def prepared(case: Case) -> tuple[Tensor, Array, list[Array]]:
        with case.memory_named():
            scan = with_channels(case.read_image(), info.channel_names).in_memory_order()
            classes = coding.encode(case.read_label(scan).array, case.ignore_label)
            frame = Frame.of(scan, info.plan)
            # Partly labelled structures only seem to be in pieces.
            sizes = [] if (classes == IGNORED).any() else piece_sizes(classes, coding)
            ml = [each * scan.grid.voxel_mm3 / 1000 for each in sizes]
            return frame.image(scan, info.plan), frame.classes(classes), ml

    def all_prepared() -> Iterator[tuple[Tensor, Array]]:
        for done, (image, classes, ml) in enumerate(map_ahead(prepared, cases), start=1):
            for known, own in zip(pieces_ml, ml, strict=False):
                known.append(own)
            on_progress(Progress("Preparing", done / len(cases)))
            yield image, classes

    write_cache(folder.cache, all_prepared())
    return {t.name: Anatomy.of(each) for t, each in zip(info.targets, pieces_ml, strict=True)}


def _examine(
    dataset: Dataset, split: Split, clock: Clock, on_progress: OnProgress
) -> tuple[Survey, dict[str, Fingerprint]]:
    prints: dict[str, Fingerprint] = {}
    first = split.folds[0].train
    with_labels = first[:: ceil(len(first) / _CASES_WITH_LABELS_KEPT)]
    before = clock.elapsed

    def visit(case: Case, scan: Volume, mask: Volume) -> None:
        prints[case.name] = fingerprint(
            scan, mask, ignore_label=case.ignore_label, keep_labels=case.name in with_labels
        )

    def watch(done: int, total: int) -> None:
        on_progress(Progress("Checking", done / total))
        spent = clock.elapsed - before
        needed = before + _PREPARATION_PER_CHECK * spent * total / done
        if needed > clock.budget and (done == total or (done >= 4 and spent > 1)):
            raise too_little_time(needed)

    found = survey(dataset, visit=visit, on_progress=watch)
    if found.errors:
        lines = "\n".join(f"  {problem}" for problem in found.errors)
        raise InputError(f"{dataset.root}: cannot be trained on as it is.\n{lines}")
    if 2 * len(found.sparse_cases) > len(found.facts):
        raise InputError(
            f"{dataset.root}: only lone slices have labels in {listed(found.sparse_cases, 3)}, and "
            "those between would be learnt as background. Give --sparse or, if they are "
            "background, --ignore-label with a value that no voxel has."
        )
    # A rare label must survive resampling too, so the planner needs some cases that have it.
    for value in found.label_values:
        holding = [name for name in first if value in prints[name].voxels]
        if not set(holding) & set(with_labels):
            with_labels += tuple(holding[:3])
            for case in (case for case in dataset.cases if case.name in holding[:3]):
                visit(case, scan := case.read_image(), case.read_label(scan))
    for problem in found.problems:
        log.warning("%s", problem)
    return found, prints


def _with_duplicates_joined(dataset: Dataset, found: Survey) -> Dataset | None:
    """If a scan occurs twice, the dataset in which its copies belong to one patient."""
    if len({facts.digest for facts in found.facts.values()}) == len(found.facts):
        return None
    patients = {case.name: case.patient or case.name for case in dataset.cases}
    first: dict[str, str] = {}
    for name, facts in found.facts.items():
        old, new = patients[name], patients[first.setdefault(facts.digest, name)]
        patients = {case: new if own == old else own for case, own in patients.items()}
    return replace(
        dataset, cases=tuple(replace(c, patient=patients[c.name]) for c in dataset.cases)
    )


def _targets(found: Survey, training: Sequence[Fingerprint]) -> tuple[Target, ...]:
    targets = found.targets
    present = {value for case in training for value in case.voxels}
    absent = [target for target in targets if not present & set(target.values)]
    if len(absent) == len(targets):
        raise InputError(
            f"{found.dataset.root}: no training case has a voxel of any target. "
            f"Its label values are: {', '.join(map(str, found.label_values)) or 'none'}."
        )
    for target in absent:
        log.warning("No training case has a voxel of %s, so the model cannot learn it.", target)
    return targets


def _written_names(coding: Coding, names: dict[int, str]) -> dict[int, str]:
    """A value keeps its own name where it is all that its target adds to the inner ones."""
    written = {}
    for own, target in enumerate(coding.targets, start=1):
        values = [value for value, each in coding.class_of_value.items() if each == own]
        if values:
            name = names.get(values[0], "") if len(values) == 1 < len(target.values) else ""
            written[min(values)] = name if name not in ("", str(values[0])) else target.name
    return written


def _channel_names(found: Survey, start_from: ModelInfo | None) -> tuple[str, ...]:
    names = found.dataset.channel_names or next(iter(found.facts.values())).channel_names
    names = names or tuple(f"{index:04}" for index in range(found.channels))
    if start_from and {*map(channel_key, names)} == {*map(channel_key, start_from.channel_names)}:
        return start_from.channel_names
    return names
