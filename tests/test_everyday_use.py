"""What users of other toolkits stumble over, where no other test shows it."""

import multiprocessing
import shutil
import subprocess

import nibabel as nib
import numpy as np
import pytest

import finevox
from finevox.geometry import Reorientation
from finevox.inference.member import Member
from samples import TINY, blobs


def test_a_job_in_folders_of_any_name_starts_no_process(dataset, tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        pytest.fail("a process was started")

    monkeypatch.setattr(subprocess.Popen, "__init__", refuse)
    monkeypatch.setattr(multiprocessing.process.BaseProcess, "start", refuse)
    root = tmp_path / "Données 肝臓 [1]"
    shutil.copytree(dataset, root / "données")
    finevox.train(root / "données", root / "学習", steps=2, recipe=TINY)
    results = finevox.predict(root / "données/imagesTr", root / "学習", root / "résultats")
    assert len(results) == (root / "résultats/volumes.csv").read_text().count(".nii.gz") == 10


def test_each_window_is_run_once_unless_more_is_asked(run, monkeypatch):
    seen, unary = [], Member.unary
    monkeypatch.setattr(Member, "unary", lambda self, x: seen.extend(x) or unary(self, x))
    finevox.load_model(run, backend="torch").segment(blobs(0, (16, 16, 24))[0])
    assert len(seen) == 2


def test_probabilities_lie_on_the_inputs_own_grid(model, tmp_path):
    turn = Reorientation((2, 0, 1), (True, False, True))
    scan, truth = (each.reoriented(turn) for each in blobs(100))
    finevox.write(scan, tmp_path / "ct.nii")
    finevox.predict(tmp_path / "ct.nii", model, tmp_path / "mask.nii", probabilities=True)
    written = nib.load(tmp_path / "mask_probabilities.nii.gz")
    np.testing.assert_allclose(written.affine, scan.affine)
    assert np.mean(np.array([0, 5, 9])[written.get_fdata().argmax(axis=3)] == truth.array) > 0.98


@pytest.mark.parametrize("arch", ["secdc", "gfcn"])
def test_training_in_bfloat16_learns(dataset, tmp_path, monkeypatch, arch):
    """Emulated where the processor lacks it, which is slow, so the run is short."""
    monkeypatch.setattr("finevox.devices.has_bfloat16", lambda device: True)
    finevox.train(dataset, tmp_path, steps=6, recipe=TINY, arch=arch, fold="all")
    losses = np.loadtxt(tmp_path / "log.csv", delimiter=",", skiprows=1, usecols=3)
    assert losses[-1] < losses[0]
    assert all(each.isfinite().all() for each in finevox.load_model(tmp_path).weights.values())
