import json
import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch

import finevox
from finevox import InputError, OutputError, TrainingError, Volume
from finevox.inference.info import CleanUp, CRFSettings, Refinement
from finevox.nets import ARCHITECTURES
from finevox.preprocess.coding import Coding
from finevox.training import clock, trainer
from finevox.training.run_folder import RunFolder
from finevox.training.validation import Validation
from samples import TINY, blobs, brats_case, decathlon, weights_of


def recipe(base=TINY, **parts):
    values = base.model_dump()
    for key, part in parts.items():
        values[key] = values[key] | part if isinstance(part, dict) else part
    return finevox.Recipe.model_validate(values)


def test_a_model_learns_and_writes_the_datasets_own_labels(model, run):
    scan, truth = blobs(100)
    mask = model.segment(scan)
    assert set(np.unique(mask.array)) == {0, 5, 9}
    assert mask.label_names == {5: "ball", 9: "brick"}
    assert finevox.evaluate(mask, truth).mean() > 0.9
    assert model.info.provenance.validation["ball"]["dice"] > 0.9
    (split,) = json.loads((run / "splits_final.json").read_text())
    assert (len(split["train"]), len(split["val"])) == (8, 2)
    assert b"case_" not in (run / "model.safetensors").read_bytes()
    assert not list(run.glob("checkpoint*"))


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_trains_saves_and_predicts(arch, dataset, tmp_path):
    trained = finevox.train(dataset, tmp_path, steps=30, arch=arch, recipe=TINY)
    losses = np.loadtxt(tmp_path / "log.csv", delimiter=",", skiprows=1, usecols=3)
    assert losses[-1] < losses[0]
    scan, loaded = blobs(100)[0], finevox.load_model(tmp_path)
    np.testing.assert_array_equal(
        loaded.probabilities(scan).array, trained.probabilities(scan).array
    )
    crf = loaded.members[0].crf
    assert (crf is not None) == (arch in ("gfcn", "3d-fcn", "2d-fcn"))
    if crf is not None:
        assert crf.k1 != 0.5
        assert crf.k2 != 0.5
        assert crf.k0[0, 1] != 1


def test_an_interrupted_run_resumes_to_the_same_weights(dataset, tmp_path, monkeypatch):
    whole = finevox.train(dataset, tmp_path / "whole", steps=12, recipe=TINY)
    monkeypatch.setattr(trainer, "_REPORT_SECONDS", 0)
    seen = []

    def interrupt(progress):
        if progress.stage == "Training":
            seen.append(progress.done)
            if len(seen) == 5:
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        finevox.train(dataset, tmp_path / "parts", steps=12, recipe=TINY, on_progress=interrupt)
    stopped = finevox.load_model(tmp_path / "parts")
    assert (stopped.info.provenance.interrupted, stopped.info.provenance.steps) == (True, 6)
    assert stopped.segment(blobs(0)[0]).array.shape == (24, 22, 18)
    parts = finevox.train(dataset, tmp_path / "parts", steps=12, recipe=TINY, on_progress=interrupt)
    assert len(seen) == 12
    assert torch.equal(weights_of(parts), weights_of(whole))


@pytest.mark.parametrize("folds", [None, 3])
def test_the_schedule_fits_the_budget(dataset, tmp_path, monkeypatch, folds):
    """On a made-up clock, which a step advances by one second."""
    now, step = [1.0], trainer.Trainer.step

    def timed_step(self):
        now[0] += 1
        return step(self)

    monkeypatch.setattr(clock.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(trainer.Trainer, "step", timed_step)
    model = finevox.train(dataset, tmp_path, time="40s", recipe=TINY, cv=folds, started=1.0)
    assert 36 <= model.info.provenance.steps <= 40
    last = np.loadtxt(tmp_path / "log.csv", delimiter=",", skiprows=1, usecols=(0, 1))
    steps = [last[last[:, 0] == fold, 1].max() for fold in range(folds or 1)]
    assert np.ptp(steps) <= 2


def test_a_budget_that_preparation_would_use_up_is_refused(dataset, tmp_path):
    with pytest.raises(TrainingError, match=r"Give --time \d+s"):
        finevox.train(dataset, tmp_path, time=0.001)
    assert not (tmp_path / "run.json").exists()


def test_a_finished_run_is_kept_and_a_changed_request_refused(dataset, run, model):
    assert torch.equal(
        weights_of(finevox.train(dataset, run, steps=150, recipe=TINY)), weights_of(model)
    )
    with pytest.raises(TrainingError, match="steps was 150 and is now 10"):
        finevox.train(dataset, run, steps=10, recipe=TINY)


def test_other_work_in_the_folder_is_left_alone(dataset, run, tmp_path):
    shutil.copy(run / "model.safetensors", tmp_path)
    with pytest.raises(OutputError, match="is no run"):
        finevox.train(dataset, tmp_path, steps=1)
    with (
        RunFolder(tmp_path / "busy").locked(),
        pytest.raises(TrainingError, match="another command"),
    ):
        finevox.train(dataset, tmp_path / "busy", steps=1)


def test_a_loss_that_turns_nan_stops_the_run(dataset, tmp_path):
    wild = recipe(optimiser={"method": "sgd", "learning_rate": 1e30, "warmup": 0})
    with pytest.raises(TrainingError, match="NaN"):
        finevox.train(dataset, tmp_path, steps=200, recipe=wild)
    assert not list(tmp_path.glob("*.safetensors"))


def test_all_faults_of_a_dataset_are_named_before_training(tmp_path):
    root = decathlon(tmp_path / "data", cases=4)
    (root / "imagesTr/case_0.nii.gz").write_bytes(
        (root / "imagesTr/case_0.nii.gz").read_bytes()[:900]
    )
    scan, mask = blobs(1)
    finevox.write(
        replace(scan, array=np.where(mask.array, np.nan, 0)), root / "imagesTr/case_1.nii.gz"
    )
    with pytest.raises(InputError, match=r"(?s)case_0.*incomplete.*case_1.*NaN"):
        finevox.train(root, tmp_path / "run", steps=1)


def test_cross_validation_scores_each_case_once_and_never_the_test_cases(dataset, tmp_path):
    model = finevox.train(dataset, tmp_path, steps=4, recipe=TINY, cv=2, test=0.2)
    validated, tested = (
        [row["case"] for row in json.loads((tmp_path / f"{name}.json").read_text())["cases"]][::2]
        for name in ("validation", "test")
    )
    assert sorted(validated + tested) == [f"case_{number}" for number in range(10)]
    assert len(tested) == 2
    assert not any(f'"{name}"' in (tmp_path / "splits_final.json").read_text() for name in tested)
    scan = blobs(100)[0]
    alone = [finevox.Model(model.info, [each]).predict(scan).coarse for each in model.members]
    torch.testing.assert_close(
        finevox.load_model(tmp_path).predict(scan).coarse, sum(alone) / 2, atol=1e-3, rtol=0
    )


def test_test_cases_do_not_shape_the_model(dataset, tmp_path):
    first = finevox.train(dataset, tmp_path / "a", steps=3, recipe=TINY, test=0.2)
    changed = shutil.copytree(dataset, tmp_path / "changed")
    for index, name in enumerate(
        json.loads((tmp_path / "a/run.json").read_text())["split"]["test"]
    ):
        for volume, kind in zip(blobs(50 + index, (30, 30, 30)), ("images", "labels"), strict=True):
            finevox.write(volume, changed / f"{kind}Tr/{name}.nii.gz")
    second = finevox.train(changed, tmp_path / "b", steps=3, recipe=TINY, test=0.2)
    assert second.info.plan == first.info.plan
    assert torch.equal(weights_of(second), weights_of(first))


def test_nested_regions_of_mixed_brats_folders(tmp_path):
    for seed in range(6):
        brats_case(tmp_path / "data" / f"BraTS_{seed}", seed, new_naming=seed % 2 == 0)
    model = finevox.train(tmp_path / "data", tmp_path / "run", steps=120, recipe=TINY)
    assert [str(target) for target in model.info.targets] == ["WT=1,2,3", "TC=1,3", "ET=3"]
    case = brats_case(tmp_path / "BraTS_new", 50, new_naming=False)
    finevox.predict(case, model, tmp_path / "mask.nii.gz")
    assert finevox.evaluate(tmp_path / "mask.nii.gz", case / "BraTS_new_seg.nii.gz").mean() > 0.8
    mask = model.segment(finevox.read(case))
    np.testing.assert_array_equal(mask.array, finevox.read(tmp_path / "mask.nii.gz").array)
    (case / "BraTS_new_t1ce.nii.gz").unlink()
    with pytest.raises(InputError, match="channel T1ce is missing"):
        finevox.predict(case, model, tmp_path / "none.nii.gz")


@pytest.mark.parametrize("ignore_label", [None, 200])
def test_a_few_labelled_slices_complete_their_volume(tmp_path, ignore_label):
    def partly_drawn(seed):
        scan, truth = blobs(seed)
        drawn = np.full_like(truth.array, ignore_label or 0)
        drawn[:, 1::4] = truth.array[:, 1::4]
        drawn[0, 9, 0] = 9 * (seed == 0)  # No network would guess this voxel.
        return scan, Volume(drawn, scan.affine)

    root = decathlon(tmp_path / "data", 3, make=partly_drawn)
    options = {"ignore_label": ignore_label}
    model = finevox.train(
        root,
        tmp_path / "run",
        steps=150,
        recipe=TINY,
        fold="all",
        sparse=not ignore_label,
        **options,
    )
    assert finevox.evaluate(model.segment(blobs(7)[0]), blobs(7)[1]).mean() > 0.8
    finevox.predict(root / "imagesTr", model, tmp_path / "out", keep=root / "labelsTr", **options)
    path = tmp_path / "out/case_0.nii.gz"
    assert finevox.evaluate(path, blobs(0)[1]).mean() > 0.9
    assert finevox.read(path).array[0, 9, 0] == 9


def test_fine_tuning_keeps_the_plan_and_replaces_only_a_head_that_does_not_fit(
    dataset, run, model, tmp_path
):
    frozen = recipe(optimiser={"learning_rate": 1e-9}, plan={"width": 24})
    same = finevox.train(dataset, tmp_path / "same", steps=1, recipe=frozen, start_from=run)
    other = finevox.train(
        dataset, tmp_path / "other", steps=1, recipe=frozen, start_from=run, targets=["both=5,9"]
    )
    assert same.info.plan == model.info.plan
    assert other.info.plan.layout == replace(model.info.plan.layout, outputs=2)
    for name, before in model.members[0].named_parameters():
        torch.testing.assert_close(same.members[0].get_parameter(name), before)
        if "head" not in name:
            torch.testing.assert_close(other.members[0].get_parameter(name), before)


def test_the_first_papers_recipe(dataset, tmp_path):
    model = finevox.train(dataset, tmp_path, steps=2, recipe="gfcn-paper")
    plan = model.info.plan
    assert (plan.patch, plan.layout.widths) == ((24, 24, 8), (24, 48, 96, 192))
    assert (plan.normalisation[0].method, plan.normalisation[0].window) == ("equalise", (-150, 350))
    assert (plan.crf.theta_alpha_mm, plan.crf.theta_beta, plan.crf.theta_gamma_mm) == (20, 20, 20)
    assert not model.info.refinement


def test_the_second_papers_recipe(dataset, tmp_path):
    small = recipe(finevox.load_recipe("secdc-paper"), plan={"patch": (24, 24, 0), "width": 4})
    model = finevox.train(dataset, tmp_path, steps=1, recipe=small)
    assert (len(model.members), model.info.plan.batch) == (5, 1)
    assert sum(model.info.provenance.test["ball"][key] for key in ("found", "missed")) == 3
    assert not model.info.refinement


def test_a_budget_that_validation_would_use_up_is_refused(dataset, tmp_path, monkeypatch):
    def slow_network(self, batches):
        self.seconds_per_voxel = 1

    monkeypatch.setattr(trainer.Trainer, "validation_dice", slow_network)
    with pytest.raises(TrainingError, match="too little time"):
        finevox.train(dataset, tmp_path, time="10m", recipe=TINY)
    assert not list(tmp_path.glob("*.safetensors"))


def test_a_run_that_learns_nothing_stops(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_STEPS_TO_LEARN_IN", 0)
    monkeypatch.setattr(Coding, "decide", lambda _, values: torch.zeros_like(values[0]).byte())
    with pytest.raises(TrainingError, match="still 0"):
        finevox.train(dataset, tmp_path, steps=20, recipe=TINY)


def test_a_corrected_label_is_a_changed_dataset(tmp_path):
    for name in "ab":
        for volume, kind in zip(blobs(ord(name), (32, 32, 32)), ("images", "labels"), strict=True):
            finevox.write(volume, tmp_path / "data" / kind / f"{name}.nii")
    finevox.train(tmp_path / "data", tmp_path / "run", steps=1, recipe=TINY)
    volume.array[16, 16, 16] ^= 5
    finevox.write(volume, tmp_path / "data/labels/b.nii")
    with pytest.raises(TrainingError, match="dataset was"):
        finevox.train(tmp_path / "data", tmp_path / "run", steps=1, recipe=TINY)


def test_a_ct_model_is_not_fine_tuned_on_mr(run, tmp_path):
    for seed in range(3):
        scan, mask = blobs(seed)
        finevox.write(replace(scan, array=scan.array + 500), tmp_path / f"images/{seed}.nii")
        finevox.write(mask, tmp_path / f"labels/{seed}.nii")
    with pytest.raises(InputError, match="not CT"):
        finevox.train(tmp_path, tmp_path / "run", steps=1, start_from=run)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("arch", ["secdc", "gfcn"])
def test_a_model_from_a_gpu_predicts_alike_on_the_cpu(dataset, tmp_path, arch):
    model = finevox.train(dataset, tmp_path, steps=200, recipe=TINY, arch=arch, device="cuda")
    scan, truth = blobs(100)
    assert finevox.evaluate(model.segment(scan), truth).mean() > 0.9
    on_cpu = finevox.load_model(tmp_path, device="cpu").segment(scan)
    assert finevox.evaluate(on_cpu, model.segment(scan)).mean() > 0.98


@pytest.mark.parametrize(
    "crf", [None, CRFSettings(theta_alpha_mm=8, theta_beta=9, theta_gamma_mm=2, k1=4, k2=3)]
)
def test_validation_scores_alike_whether_or_not_its_predictions_fit(
    dataset, model, monkeypatch, crf
):
    cases = [(case, model) for case in finevox.open_dataset(dataset)[:6]]
    refinement, tables = Refinement(crf=crf, clean_up={"brick": CleanUp(min_ml=2)}), set()
    for room in (0, 1 << 30):
        monkeypatch.setattr("finevox.training.validation._KEPT_BYTES", room)
        validation = Validation(cases, tta=False, on_progress=lambda progress: None)
        tables |= {validation.scores(each, "").to_csv() for each in (Refinement(), refinement)}
        assert len(validation.kept) == (6 if room else 3)
    assert len(tables) == 2
