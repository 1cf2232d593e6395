"""The Python API, called as people call it before they have read its docstrings."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

import finevox
from finevox import InputError
from samples import TINY, blobs, brats_case, weights_of


def test_a_path_may_stand_for_a_scan_and_an_array_is_explained(model, dataset):
    path = dataset / "imagesTr/case_0.nii.gz"
    np.testing.assert_array_equal(model.segment(str(path)), model.segment(finevox.read(path)))
    with pytest.raises(InputError, match=r"Volume\(array, affine\)"):
        model.segment(np.zeros((9, 9, 9)))


def test_one_target_needs_no_list(dataset, tmp_path):
    model = finevox.train(dataset, tmp_path, steps=1, recipe=TINY, targets="both=5,9")
    assert list(map(str, model.info.targets)) == ["both=5,9"]
    truth = blobs(0)[1]
    assert finevox.evaluate(truth, truth, targets="both=5,9").targets == ["both"]


def test_a_mistyped_name_is_never_a_mean_of_nothing():
    truth = blobs(0)[1]
    scores = finevox.evaluate(truth, truth, targets=["ball=5"])
    assert repr(scores) == "Scores(1 case(s); mean Dice: ball 1.000)"
    for names, hint in ((("hd95",), "hd95_mm"), (("dice", "Ball"), "ball")):
        with pytest.raises(InputError, match=f"Did you mean '{hint}'"):
            scores.mean(*names)
    with pytest.raises(InputError, match="auto, torch"):
        finevox.load_model("liver", backend="onnx")


def test_a_mask_may_have_negative_labels(tmp_path):
    labels = np.pad(np.full((4, 4, 4), -7, np.int16), 2)
    finevox.write(finevox.Volume(labels, np.eye(4)), tmp_path / "mask.nii")
    assert finevox.inspect(tmp_path / "mask.nii")["structures"]["-7"]["voxels"] == 64


def test_a_tilde_is_the_home_folder(model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    finevox.write(blobs(0)[0], "~/ct.nii")
    model.save("~/m.safetensors")
    finevox.predict("~/ct.nii", "~/m.safetensors", "~/masks", report="~/one.png")
    finevox.refine("~/ct.nii", "~/masks/ct.nii.gz", "~/refined.nii")
    finevox.evaluate("~/refined.nii", "~/masks", report="~/scores.html")
    finevox.export("~/m.safetensors", "~/m.onnx")
    assert list(Path().iterdir()) == [Path("home")]
    assert len(list(home.iterdir())) == 7


def test_objects_may_stand_for_their_paths(model, run, dataset, tmp_path):
    cases = finevox.open_dataset(dataset)
    assert (len(cases), cases[0].name, "10 cases" in repr(cases)) == (10, "case_0", True)
    tuned = [
        finevox.train(cases, tmp_path / name, steps=2, recipe=TINY, start_from=start, fold="all")
        for name, start in (("object", model), ("path", run))
    ]
    assert weights_of(tuned[0]).equal(weights_of(tuned[1]))
    assert len(finevox.predict(cases, model, tmp_path / "masks")) == 10


def test_a_model_that_has_run_can_go_to_another_process(model):
    mask = model.segment(scan := blobs(0)[0])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).segment(scan), mask)


def test_a_brats_mask_is_known_by_its_name_after_it_is_read(tmp_path):
    old, new = (
        finevox.read(next(brats_case(tmp_path / name, 0, new_naming=is_new).glob("*seg*")))
        for name, is_new in (("BraTS19_1", False), ("BraTS-GLI-1", True))
    )
    scores = finevox.evaluate(new, old)
    assert (scores.targets, scores.mean()) == (["WT", "TC", "ET"], 1)


@pytest.mark.parametrize(
    ("is_terminal", "callback", "is_shown"),
    [(True, None, True), (True, id, False), (False, None, False)],
)
def test_a_script_in_a_terminal_shows_progress(
    dataset, tmp_path, monkeypatch, is_terminal, callback, is_shown
):
    monkeypatch.setenv("TERM", "xterm")
    console = Console(file=io.StringIO(), force_terminal=is_terminal)
    monkeypatch.setattr("finevox.progress.messages", console)
    finevox.train(dataset, tmp_path, steps=2, recipe=TINY, fold="all", on_progress=callback)
    assert ("Training" in console.file.getvalue()) == is_shown
