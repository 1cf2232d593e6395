"""Spreading a cohort over a Dask cluster whose workers see the same files."""

import logging
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import torch
from distributed import Client, KilledWorker, LocalCluster, WorkerPlugin, as_completed, get_worker

from finevox.cohorts.jobs import Job, Segmented, failed, run_jobs
from finevox.errors import InputError
from finevox.inference.info import Backend
from finevox.inference.model import Model
from finevox.inference.model_file import ModelFile

log = logging.getLogger(__name__)


class _Loader(WorkerPlugin):
    """The scheduler hands it to every worker once, those that join later too."""

    def __init__(self, file: ModelFile, device: str, backend: Backend, threads: int | None) -> None:
        self.name = f"finevox-{uuid.uuid4().hex}"
        self.file, self.device, self.backend, self.threads = file, device, backend, threads

    def setup(self, worker: object) -> None:
        if self.threads:
            torch.set_num_threads(self.threads)
        self.model = Model.of(self.file, self.device, self.backend)


def run_on_cluster(
    jobs: Sequence[Job],
    file: ModelFile,
    *,
    device: str,
    backend: Backend,
    scheduler: str | None,
    workers: int | None,
) -> Iterator[Segmented]:
    """Results as they come, from the cluster at `scheduler` or from `workers` local processes."""
    with ExitStack() as stack:
        client = stack.enter_context(_connected(scheduler or stack.enter_context(_local(workers))))
        threads = workers and max(torch.get_num_threads() // workers, 1)
        loader = _Loader(file, device, backend, threads)
        client.register_plugin(loader)
        stack.callback(client.unregister_worker_plugin, loader.name)
        client.forward_logging("finevox")
        if not client.nthreads():
            log.info("Waiting for a worker to join %s.", scheduler)
        futures = client.map(_run, [_absolute(job) for job in jobs], loader=loader.name, pure=False)
        job_of = dict(zip(futures, jobs, strict=True))
        for future in as_completed(futures, loop=client.loop):
            job = job_of[future]
            try:
                yield replace(future.result(), path=job.path)
            except KilledWorker:
                yield failed(job, f"{job.case.name}: each worker that took it died, as of memory.")


def _run(job: Job, loader: str) -> Segmented:
    plugin: _Loader = get_worker().plugins[loader]  # type: ignore[assignment]
    (result,) = run_jobs([job], lambda: plugin.model)
    return result


def _local(workers: int | None) -> LocalCluster:
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        silence_logs=logging.ERROR,
    )


def _connected(address: str | LocalCluster) -> Client:
    try:
        return Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{address}: no Dask scheduler answers there ({error}).") from error


def _absolute(job: Job) -> Job:
    """Workers have other working folders."""
    label = job.drawn and job.drawn.label
    return replace(
        job,
        case=replace(job.case, images=tuple(path.absolute() for path in job.case.images)),
        path=job.path.absolute(),
        probabilities=job.probabilities and job.probabilities.absolute(),
        drawn=job.drawn
        and replace(job.drawn, images=(), label=label.absolute() if label else None),
        reference=job.reference and job.reference.absolute(),
    )
