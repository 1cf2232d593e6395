"""One case's way from its files to its mask, in three stages that can overlap another case's."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from finevox import io
from finevox.cohorts import receipts
from finevox.cohorts.completion import completed
from finevox.datasets import Case
from finevox.errors import InputError, OutputError
from finevox.geometry import Array
from finevox.io.writing import check_writable, write_channels
from finevox.parallel import map_ahead
from finevox.volume import Volume

if TYPE_CHECKING:
    from finevox.inference.model import Model

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True)
class Job:
    """
    Attributes:
        probabilities: Where to write them too.
        drawn: Sparse labels to keep.
        maker: Stands for the model and version, if an earlier run's mask may be kept.
    """

    case: Case
    path: Path
    format: str
    probabilities: Path | None = None
    drawn: Case | None = None
    reference: Path | None = None
    tta: bool = False
    maker: str | None = None

    def key(self) -> str | None:
        """Equal for jobs that give the same files, wherever their inputs lie."""
        others = self.drawn.label if self.drawn else None, self.reference
        paths = [*self.case.images, *filter(None, others)]
        if not self.maker or not (content := receipts.content_digest(paths)):
            return None
        ignored = self.drawn and (self.drawn.ignore_label, self.drawn.sparse)
        parts = self.maker, content, self.format, self.tta, self.case.options, ignored
        return hashlib.sha256(repr(parts).encode()).hexdigest()


@dataclass(frozen=True)
class Segmented:
    """What became of one case.

    Attributes:
        path: Its mask.
        volumes_ml: By structure.
        reused: An earlier run had made the mask, from the same input and model.
        error: Why it got no mask.
    """

    case: str
    path: Path
    volumes_ml: dict[str, float]
    reused: bool = False
    error: str | None = None


@dataclass(frozen=True)
class _Loaded:
    key: str | None
    reference: Volume | None
    volume: Volume
    probabilities: tuple[Volume, Iterator[Array]] | None = None


def run_jobs(jobs: Sequence[Job], load: Callable[[], "Model"]) -> Iterator[Segmented]:
    """In order. One case is read and another written while a third is segmented.

    The first is read while the model loads.
    """
    # All jobs of a cohort share their reference.
    read_reference = cache(io.read)

    def read(job: Job) -> tuple[Job, _Loaded | Segmented]:
        return job, _attempt(job, partial(_read, job, read_reference))

    def segment(job: Job, work: _Loaded | Segmented) -> tuple[Job, _Loaded | Segmented]:
        if isinstance(work, Segmented):
            return job, work
        return job, _attempt(job, partial(_segment, job, work, model))

    def write(pair: tuple[Job, _Loaded | Segmented]) -> Segmented:
        job, work = pair
        return work if isinstance(work, Segmented) else _attempt(job, partial(_write, job, work))

    coming = map_ahead(read, jobs, ahead=1)
    model = load()
    return map_ahead(write, starmap(segment, coming), ahead=1)


def failed(job: Job, cause: str) -> Segmented:
    stale = f" The earlier {job.path} is left as it was."
    is_stale = job.path.exists() and not cause.startswith(str(job.path))
    return Segmented(job.case.name, job.path, {}, error=cause + stale * is_stale)


def _attempt(job: Job, stage: Callable[[], T]) -> T | Segmented:
    """A fault of one case ends that case. One of the output folder would strike all, and raises."""
    try:
        with job.case.memory_named():
            return stage()
    except OutputError:
        raise
    except InputError as error:
        return failed(job, str(error))
    except Exception as error:
        log.debug("%s failed", job.case.name, exc_info=True)
        return failed(job, f"{job.case.name}: unexpected {type(error).__name__}: {error}")


def _read(job: Job, read_reference: Callable[..., Volume]) -> _Loaded | Segmented:
    key = job.key()
    if job.maker and (volumes_ml := receipts.kept_volumes(job.path, key, bool(job.probabilities))):
        return Segmented(job.case.name, job.path, volumes_ml, reused=True)
    scan = job.case.read_image()
    reference = (
        read_reference(job.reference, series=job.case.options.series) if job.reference else None
    )
    check_writable(scan, job.path, job.format, reference)
    return _Loaded(key, reference, scan)


def _segment(job: Job, work: _Loaded, model: "Model") -> _Loaded:
    scan = work.volume
    prediction = model.predict(scan, tta=job.tta)
    mask = model.mask(prediction)
    return replace(
        work,
        volume=completed(mask, job.drawn, scan) if job.drawn else mask,
        probabilities=model.channels(prediction) if job.probabilities else None,
    )


def _write(job: Job, work: _Loaded) -> Segmented:
    if job.maker:
        receipts.withdraw(job.path)
    io.write(work.volume, job.path, format=job.format, reference=work.reference)
    if job.probabilities and work.probabilities:
        write_channels(*work.probabilities, job.probabilities)
    volumes_ml = work.volume.volumes_ml()
    if job.maker:
        receipts.issue(job.path, job.case.name, work.key, volumes_ml, bool(job.probabilities))
    return Segmented(job.case.name, job.path, volumes_ml)
