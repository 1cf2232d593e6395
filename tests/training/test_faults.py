import errno
import os
import signal
from itertools import count

import pytest
import torch

import finevox
from finevox import OutputError, TrainingError
from finevox.training import trainer
from finevox.training.run_folder import RunFolder
from samples import TINY, weights_of


def stop_after(steps):
    counter = count(1)

    def on_progress(progress):
        if progress.stage.startswith("Training") and next(counter) == steps:
            for _ in range(2):  # As from a scheduler and from a launcher.
                signal.raise_signal(signal.SIGTERM)

    return on_progress


@pytest.fixture
def stopped(dataset, tmp_path, monkeypatch):
    """A run that SIGTERM stopped in the fifth of its 8 steps, and the call that resumes it."""
    monkeypatch.setattr(trainer, "_REPORT_SECONDS", 0)

    def train(folder=tmp_path / "run", **options):
        return finevox.train(dataset, folder, steps=8, recipe=TINY, **options)

    with pytest.raises(KeyboardInterrupt):
        train(on_progress=stop_after(4))
    return tmp_path / "run", train


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("name", ["images", "classes", "index.npz"])
def test_a_damaged_cache_is_made_again(stopped, tmp_path, name):
    folder, train = stopped
    flip_a_bit(folder / "finevox-cache" / name)
    assert torch.equal(weights_of(train()), weights_of(train(tmp_path / "whole")))


def test_a_damaged_checkpoint_is_named_and_the_model_stays(stopped):
    folder, train = stopped
    flip_a_bit(folder / "checkpoint-0.safetensors")
    with pytest.raises(TrainingError, match=r"checkpoint-0.safetensors: is damaged.*Delete it"):
        train()
    assert finevox.load_model(folder).info.provenance.steps == 5
    (folder / "checkpoint-0.safetensors").unlink()
    assert train().info.provenance.steps == 8


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_takes_no_more_keeps_the_last_checkpoint(stopped, monkeypatch, number):
    def refuse(descriptor):
        raise OSError(number, os.strerror(number))

    folder, train = stopped
    before = (folder / "checkpoint-0.safetensors").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(OutputError, match=os.strerror(number)):
        patch.setattr(os, "fsync", refuse)
        train()
    assert (folder / "checkpoint-0.safetensors").read_bytes() == before
    assert not train().info.provenance.interrupted


def test_a_gpu_out_of_memory_is_named(stopped, monkeypatch):
    def overflow(self):
        raise torch.OutOfMemoryError

    folder, train = stopped
    monkeypatch.setattr(trainer.Trainer, "step", overflow)
    with pytest.raises(TrainingError, match="ran out of memory"):
        train()
    assert (folder / "checkpoint-0.safetensors").exists()


def test_a_fault_in_validation_leaves_the_trained_model(stopped, monkeypatch):
    def overflow(*arguments):
        raise MemoryError

    folder, train = stopped
    monkeypatch.setattr("finevox.training.validation.Validation.scores", overflow)
    with pytest.raises(TrainingError, match="CPU ran out of memory"):
        train()
    assert finevox.load_model(folder).info.provenance.steps == 8


def test_a_damaged_interim_model_does_not_stop_the_run(stopped):
    folder, train = stopped
    flip_a_bit(folder / "model.safetensors")
    assert train().info.provenance.steps == 8


def test_an_interrupted_cache_is_never_used(dataset, tmp_path):
    def stop(progress):
        if progress.stage == "Preparing" and progress.done > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        finevox.train(dataset, tmp_path / "a", steps=2, recipe=TINY, on_progress=stop)
    again, whole = (finevox.train(dataset, tmp_path / n, steps=2, recipe=TINY) for n in "ab")
    assert torch.equal(weights_of(again), weights_of(whole))


def test_a_run_is_not_put_into_its_dataset(dataset):
    with pytest.raises(finevox.InputError, match="dataset's own folder"):
        finevox.train(dataset, dataset, steps=1)


def test_two_commands_cannot_share_a_run(stopped):
    folder, train = stopped
    with RunFolder(folder).locked(), pytest.raises(TrainingError, match="another command"):
        train()


def test_an_interrupted_ensemble_holds_its_finished_folds(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_REPORT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        finevox.train(dataset, tmp_path, steps=3, cv=3, recipe=TINY, on_progress=stop_after(7))
    assert len(finevox.load_model(tmp_path).members) == 2


def test_the_log_is_also_tensorboards(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    losses = EventAccumulator(str(run / "tensorboard/fold-0")).Reload().Scalars("loss")
    rows = [line.split(",") for line in (run / "log.csv").read_text().splitlines()[1:]]
    assert [each.value for each in losses] == pytest.approx([float(row[3]) for row in rows])
    assert len(rows) == 50
