"""What users of other toolkits stumble over, where no other test shows it."""

import gc
import multiprocessing
import shutil
import subprocess
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import finevox
from finevox.geometry import Reorientation
from finevox.inference.member import Member
from finevox.preprocess.coding import Coding
from finevox.training.cache import CachedCase
from finevox.training.recipe import Augmentation
from finevox.training.sampling import Sampler
from samples import TINY, blobs, decathlon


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


@pytest.mark.parametrize("stage", ["datasets.checks.facts_of", "training.preparation.piece_sizes"])
def test_a_case_that_fills_the_memory_is_named(dataset, tmp_path, monkeypatch, stage):
    monkeypatch.setattr(f"finevox.{stage}", lambda *_: np.empty(1 << 60, bool))
    with pytest.raises(finevox.InputError, match="case_0: the CPU ran out of memory"):
        finevox.train(dataset, tmp_path, steps=1, recipe=TINY)


class LargestTensor(TorchDispatchMode):
    values = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.is_floating_point():
            self.values = max(self.values, result.untyped_storage().nbytes() // 4)
        return result


def test_many_classes_are_never_held_at_full_size(model, tmp_path):
    classes, shape = 24, (256, 192, 160)
    targets = tuple(finevox.Target(str(value), (value,)) for value in range(1, classes))
    values = model.info.model_dump(exclude={"refinement"}) | {"targets": targets, "label_names": {}}
    values["plan"]["layout"]["outputs"] = classes
    info = type(model.info).model_validate(values)
    many = finevox.Model(info, [Member(info.plan, Coding(targets))])
    many.members[0].network.head.bias.data[0] = 20
    labels = np.zeros(shape, np.uint8)
    labels[20:250, 80:100, 70:90] = np.arange(1, classes).repeat(10)[:, None, None]
    scan = finevox.Volume(
        np.where(labels, 40.0 + 50 * (labels % 4), -100).astype(np.int16),
        np.diag([0.5, 0.5, 0.5, 1]),
    )
    finevox.write(scan, tmp_path / "ct.nii")
    tracemalloc.start()
    with LargestTensor() as largest:
        finevox.predict(tmp_path / "ct.nii", many, tmp_path / "mask.nii.gz", probabilities=True)
        refined = finevox.refine(scan, finevox.Volume(labels, scan.affine))
    in_numpy = tracemalloc.get_traced_memory()[1] // 4
    tracemalloc.stop()
    assert max(largest.values, in_numpy) < classes * labels.size / 4
    assert nib.load(tmp_path / "mask_probabilities.nii.gz").shape == (*shape, classes)
    np.testing.assert_array_equal(refined.array, labels)


def twins(seed):
    """Two equal balls. Only a bright rod beside one of them tells the sides apart."""
    points = np.indices((24, 16, 16)).transpose(1, 2, 3, 0)
    labels, shift = np.zeros((24, 16, 16), np.int32), np.random.default_rng(seed).integers(-1, 2, 3)
    for value, x in ((-7, 6), (70_000, 16)):
        labels[np.linalg.norm(points - (x, 8, 8) - shift, axis=3) < 4] = value
    image = np.where(labels, 100, -100).astype(np.int16)
    image[21:] = 200
    affine = np.diag([2, 2, 2, 1])
    # Half of the files store left and right the other way round.
    turn = Reorientation((0, 1, 2), (seed % 2 == 1, False, False))
    return tuple(finevox.Volume(each, affine).reoriented(turn) for each in (image, labels))


def test_unnamed_sides_are_told_apart_and_keep_any_integers(tmp_path):
    for seed in range(6):
        for volume, folder in zip(twins(seed), ("images", "labels"), strict=True):
            finevox.write(volume, tmp_path / "data" / folder / f"{seed}.nii")
    plan = TINY.plan.model_copy(update={"patch": (24, 16, 16)})
    recipe = TINY.model_copy(update={"plan": plan})
    model = finevox.train(tmp_path / "data", tmp_path / "run", steps=80, recipe=recipe, fold="all")
    assert model.info.mirror_axes == ()
    for seed in (10, 11):
        scan, truth = twins(seed)
        finevox.write(model.segment(scan, tta=True), tmp_path / "mask.nii.gz")
        mask = np.asarray(nib.load(tmp_path / "mask.nii.gz").dataobj)
        assert set(np.unique(mask)) == {-7, 0, 70_000}
        assert np.mean(mask[truth.array != 0] == truth.array[truth.array != 0]) > 0.9


def test_nothing_is_unpickled(dataset, tmp_path, cli):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    torch.save(Trap(), tmp_path / "model.pt")
    np.savez(tmp_path / "case.npz", probabilities=np.array([Trap()]))
    scan, output = dataset / "imagesTr/case_0.nii.gz", tmp_path / "mask.nii"
    assert "no finevox model" in cli("predict", scan, "-m", tmp_path / "model.pt", "-o", output)[2]
    assert "no nnU-Net file" in cli("refine", scan, tmp_path / "case.npz", "-o", output)[2]
    assert not (tmp_path / "sprung").exists()


def test_patches_are_cut_and_augmented_on_the_training_device(model):
    """Tensors on "meta" have no values, so any step on the CPU would raise."""
    device, shares = torch.device("meta"), ("warp", "less_contrast", "thick_slices", "cut_off")
    image, classes = torch.empty(20, 20, 20, 1, device=device), torch.empty(20, 20, 20).byte()
    case = CachedCase(image, classes.to(device), image[0, 0, 0], np.ones((1, 4), int), np.ones(3))
    settings = Augmentation(**dict.fromkeys(shares, 1), decoys=0.5, elastic_mm=2, mirror=(0, 1, 2))
    for seed in range(3):
        batch = Sampler([case], model.info.plan, settings, device).batch(seed)
        assert {each.device for each in batch} == {device}


def test_labels_on_lone_slices_are_not_taken_for_whole_ones(tmp_path):
    def drawn(seed):
        scan, mask = blobs(seed)
        return scan, finevox.Volume(mask.array * (np.arange(18) % 2).astype(np.uint8), mask.affine)

    data = decathlon(tmp_path / "data", 3, make=drawn)
    assert "--sparse" in finevox.inspect(data)["problems"][0]["message"]
    with pytest.raises(finevox.InputError, match="learnt as background"):
        finevox.train(data, tmp_path / "run", steps=1, recipe=TINY)
    assert finevox.train(data, tmp_path / "run", steps=1, recipe=TINY, sparse=True)


def test_no_tensor_waits_for_the_garbage_collector(model):
    """The command collects rarely, so a cycle would hold a case's memory through many more."""
    scan = blobs(0, (60, 60, 40))[0]
    model.segment(scan)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        finevox.refine(scan, model.probabilities(scan))
        gc.collect()
        assert not [each.shape for each in gc.garbage if type(each) is torch.Tensor]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
