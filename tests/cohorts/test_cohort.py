import csv
import errno
import json
import os
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster

import finevox
from finevox import CohortError, OutputError
from finevox.datasets import find_scans
from finevox.inference.model_file import ModelFile
from finevox.io import ReadOptions
from samples import blobs


@pytest.fixture
def scans(tmp_path):
    for seed, name in enumerate(["a", "b", "=c"], start=20):
        finevox.write(blobs(seed)[0], tmp_path / "scans" / f"{name}.nii.gz")
    return tmp_path / "scans"


def redone(*arguments, **options):
    return sorted(each.case for each in finevox.predict(*arguments, **options) if not each.reused)


def test_volumes_are_counted_in_millilitres(model, scans, tmp_path):
    out = tmp_path / "out"
    finevox.predict(scans / "a.nii.gz", model, out)
    finevox.predict([scans / "b.nii.gz", scans / "=c.nii.gz"], model, out)
    with (out / "volumes.csv").open() as file:
        rows = {row["case"]: row for row in csv.DictReader(file)}
    assert set(rows) == {"a", "b", "'=c"}
    voxels = np.count_nonzero(finevox.read(out / "b.nii.gz").array == 9)
    assert float(rows["b"]["brick_ml"]) == pytest.approx(voxels * 0.008) != 0


def test_a_second_run_redoes_only_what_is_missing_or_stale(model, scans, tmp_path):
    out = tmp_path / "out"
    assert redone(scans, model, out) == ["=c", "a", "b"]
    assert redone(scans, model, out) == []
    (out / "a.nii.gz").unlink()
    finevox.write(blobs(30)[0], scans / "b.nii.gz")
    (out / ".partial-0123abcd-a.nii.gz").write_bytes(b"left by a kill")
    assert redone(scans, model, out) == ["a", "b"]
    assert not list(out.glob(".partial*"))
    (out / "a.nii.gz").write_bytes(b"damaged")
    assert redone(scans, model, out) == ["a"]
    assert len(redone(scans, model, out, probabilities=True)) == 3
    weights = model.weights | {"0.network.head.bias": torch.zeros(3)}
    assert (
        len(
            redone(
                scans,
                finevox.Model.of(
                    ModelFile(model.info, {k: v.numpy() for k, v in weights.items()}), "cpu", "auto"
                ),
                out,
            )
        )
        == 3
    )


def test_a_mask_that_was_corrected_by_hand_is_kept(model, scans, tmp_path):
    path = finevox.predict(scans, model, tmp_path / "out")[0].path
    mask = finevox.read(path)
    finevox.write(replace(mask, array=np.full_like(mask.array, 5), source=None), path)
    again = finevox.predict(scans, model, tmp_path / "out")[0]
    assert again.volumes_ml == {"ball": pytest.approx(mask.array.size * 0.008), "brick": 0}
    with pytest.raises(CohortError, match=r"(?s)1 of 3.*was edited"):
        finevox.predict(scans, model, tmp_path / "out", probabilities=True)
    assert (finevox.read(path).array == 5).all()


def test_labels_in_the_output_folder_are_not_replaced(model, scans, tmp_path):
    finevox.write(blobs(0)[1], tmp_path / "labels/a.nii.gz")
    with pytest.raises(CohortError, match=r"(?s)1 of 3.*not made by this command"):
        finevox.predict(scans, model, tmp_path / "labels")
    np.testing.assert_array_equal(
        finevox.read(tmp_path / "labels/a.nii.gz").array, blobs(0)[1].array
    )


def test_nothing_stale_passes_for_current(model, scans, tmp_path):
    finevox.predict(scans, model, out := tmp_path / "out", probabilities=True)
    finevox.write(replace(blobs(0)[0], modality="MR"), scans / "a.nii.gz")
    finevox.write(blobs(0)[0], scans / "b.nii.gz")
    with pytest.raises(CohortError, match=r"is MR.*a.nii.gz is left as it was"):
        finevox.predict(scans, model, out)
    assert "a.nii.gz" not in (out / "volumes.csv").read_text()
    assert not (out / "b_probabilities.nii.gz").exists()


def test_cases_are_found_beside_their_labels_and_earlier_masks(model, tmp_path):
    for name in ("s1/ct", "s1/segmentations/liver", "s2/ct", "case_0000", "case_0001"):
        finevox.write(blobs(0)[0], tmp_path / "in" / f"{name}.nii")
    assert redone(tmp_path / "in", model, tmp_path / "in") == ["case_0000", "case_0001", "s1", "s2"]
    assert redone(tmp_path / "in", model, tmp_path / "in") == []


def test_numbered_channels_follow_their_dataset_json(tmp_path):
    names = {"0": "T1", "1": "T1ce", "2": "T2", "3": "Flair"}
    (tmp_path / "dataset.json").write_text(json.dumps({"channel_names": names, "labels": {}}))
    for index in range(4):
        finevox.write(blobs(0)[0], tmp_path / f"imagesTs/b_{index:04}.nii")
    (case,) = find_scans([tmp_path / "imagesTs"], ("FLAIR", "T1", "T1ce", "T2"), ReadOptions())
    assert [path.stem[-1] for path in case.images] == ["3", "0", "1", "2"]


def test_a_bad_scan_is_listed_and_sets_the_exit_status(cli, run, scans, tmp_path):
    (scans / "b.nii.gz").write_bytes(b"nothing")
    status, volumes, messages = cli("predict", scans, "-m", run, "-o", tmp_path / "out")
    assert (status, volumes.count("ball")) == (1, 2)
    assert "b.nii.gz: is incomplete" in messages


def test_a_gpu_out_of_memory_fails_one_case(model, scans, tmp_path, monkeypatch):
    def predict(self, scan, tta):
        if "b.nii" in scan.name:
            raise torch.OutOfMemoryError
        return original(self, scan)

    original = finevox.Model.predict
    monkeypatch.setattr(finevox.Model, "predict", predict)
    with pytest.raises(CohortError, match=r"(?s)1 of 3.*b: the GPU ran out of memory"):
        finevox.predict(scans, model, tmp_path / "out")


def test_a_full_disk_loses_no_earlier_mask(model, scans, tmp_path, monkeypatch):
    def fill_up(volume, path):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    finevox.predict(scans, model, out := tmp_path / "out")
    before = {path: path.read_bytes() for path in out.glob("*.nii.gz")}
    monkeypatch.setattr("finevox.io.nifti.write", fill_up)
    with pytest.raises(OutputError, match="No space left"):
        finevox.predict(scans, model, out, tta=True)
    assert {path: path.read_bytes() for path in out.glob("*.nii.gz")} == before


def assert_same_masks(results, model, dataset):
    assert len(results) == 10
    for result in results:
        scan = finevox.read(dataset / "imagesTr" / result.path.name)
        np.testing.assert_array_equal(finevox.read(result.path).array, model.segment(scan).array)


def test_a_killed_worker_loses_no_case(model, dataset, tmp_path):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **local) as cluster, Client(cluster) as client:
        victim = next(iter(client.run(os.getpid).values()))

        def kill_once(done, total):
            if done == 1:
                os.kill(victim, signal.SIGKILL)

        results = finevox.predict(
            dataset / "imagesTr",
            model,
            tmp_path,
            scheduler=cluster.scheduler_address,
            on_progress=kill_once,
        )
        assert victim not in client.run(os.getpid, on_error="ignore").values()
    assert_same_masks(results, model, dataset)


def test_local_workers_take_relative_paths(model, dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_same_masks(
        finevox.predict(dataset / "imagesTr", model, "out", workers=1), model, dataset
    )


def test_folders_that_repeat_their_files_names_lend_their_own(model, tmp_path):
    for name in (
        "p1/arterial",
        "p1/venous",
        "p2/arterial",
        "p2/venous",
        "p3/ct",
        "more/x",
        "more/y",
    ):
        finevox.write(blobs(0)[0], tmp_path / "scans" / f"{name}.nii")
    expected = ["p1_arterial", "p1_venous", "p2_arterial", "p2_venous", "p3", "x", "y"]
    assert redone(tmp_path / "scans", model, tmp_path / "out") == expected
