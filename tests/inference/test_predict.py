import json
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import finevox
from dicom_samples import PATIENT, write_series
from finevox import InputError, OutputError
from finevox.inference.chunks import Likeliest, in_chunks
from finevox.inference.sliding import slide
from finevox.inference.tta import average_views, standard_views
from finevox.inference.windows import Windows
from finevox.preprocess.coding import Coding
from samples import affines, assert_same_in_the_world, blobs, turns


@settings(max_examples=10)
@given(turns)
def test_axis_order_changes_nothing(model, turn):
    scan = blobs(100)[0]
    turned = scan.reoriented(turn)
    mask = model.segment(turned)
    np.testing.assert_array_equal(mask.affine, turned.affine)
    assert_same_in_the_world(mask, model.segment(scan))


@settings(max_examples=8)
@given(affines())
def test_the_mask_lies_on_any_scans_own_grid(model, affine):
    shape = np.round(44 / np.linalg.norm(affine[:3, :3], axis=0)).astype(int)
    scan, truth = blobs(100, tuple(shape), affine)
    mask = model.segment(scan)
    np.testing.assert_array_equal(mask.affine, affine)
    assert finevox.evaluate(mask, truth).mean(target="ball") > 0.8


def test_the_mask_is_the_likeliest_class_of_the_probabilities(model):
    scan = blobs(100, (70, 130, 150), np.diag([0.7, 0.4, 0.3, 1]))[0]
    probabilities = model.probabilities(scan)
    np.testing.assert_allclose(probabilities.array.sum(axis=3), 1, atol=1e-4)
    assert probabilities.channel_names == ("background", "ball", "brick")
    likeliest = np.array([0, 5, 9])[probabilities.array.argmax(axis=3)]
    assert np.mean(likeliest != model.segment(scan).array) < 1e-5


def slid(network, image, patch):
    windows = Windows.over(image.shape[1:], patch, stride=(4, 1, 1))
    return slide(network, image, windows, device=torch.device("cpu"))


@pytest.mark.parametrize("shape", [(37, 16, 21), (5, 9, 40), (3, 20, 1), (101, 70, 43)])
def test_windows_cover_every_voxel_with_weights_that_sum_to_one(shape):
    image = torch.randn(2, *shape)
    result = slid(lambda windows: 3 * windows, image, (16, 16, 8))
    torch.testing.assert_close(result, 3 * image)


@given(st.tuples(*[st.integers(1, 400)] * 3), st.sampled_from([16, 48, 128]))
def test_windows_suit_the_network_and_overlap(shape, length):
    windows = Windows.over(shape, (length,) * 3, (8, 4, 2))
    assert np.prod(windows.size) <= max(length**3, 1 << 19)
    for axis, (size, step) in enumerate(zip(windows.size, (8, 4, 2), strict=True)):
        starts = sorted({box[axis].start for box in windows.boxes})
        assert (size % step, starts[0], length <= size <= 2 * length) == (0, 0, True)
        assert starts[-1] + size == max(shape[axis], size)
        assert max(np.diff(starts), default=0) <= size - int(0.4 * length)


def test_grown_windows_segment_as_well(model):
    scan, truth = (np.tile(each.array, (4, 4, 2)) for each in blobs(100))
    assert Windows.over(scan.shape, model.info.plan.patch, (4, 4, 4)).size > (24, 24, 24)
    affine = np.diag([2, 2, 2, 1])
    mask = model.segment(finevox.Volume(scan, affine))
    assert finevox.evaluate(mask, finevox.Volume(truth, affine)).mean() > 0.9


def test_a_windows_centre_counts_for_more_than_its_edge():
    def distance_from_centre(windows):
        return (torch.arange(16.0) - 7.5).abs().view(16, 1, 1).expand_as(windows)

    result = slid(distance_from_centre, torch.zeros(1, 24, 1, 1), (16, 1, 1))
    assert result[0, 8] < 0.7  # A plain mean of 0.5 and 7.5 would be 4.


def test_windows_of_air_are_computed_once_and_change_nothing():
    image, seen = torch.full((1, 96, 16, 16), -3.0), []
    image[0, 40:44] = torch.rand(4, 16, 16)

    def network(windows):
        seen.extend(windows)
        return 2 * windows

    result = slid(network, image, (16, 16, 16))
    torch.testing.assert_close(result, 2 * image)
    assert len(seen) == 3


def test_a_scan_in_chunks_gets_the_same_mask(model, monkeypatch):
    tiled = np.tile(blobs(100)[0].array, (3, 2, 2))
    scan = finevox.Volume(tiled[::-1], np.diag([-2, 2, 2, 1]))
    whole = model.segment(scan)
    monkeypatch.setattr("finevox.inference.model._PROBABILITIES_SHARE", 1e-4)
    prediction = model.predict(scan)
    assert isinstance(prediction.coarse, Likeliest)
    assert finevox.evaluate(model.mask(prediction), whole).mean() > 0.95


def test_chunks_keep_each_voxels_likeliest_classes():
    coding = Coding(tuple(finevox.Target(str(value), (value,)) for value in range(1, 9)))
    soft = torch.randn(9, 30, 21, 17, generator=torch.Generator().manual_seed(0)).softmax(dim=0)
    sizes, cpu = [], torch.device("cpu")

    def network(chunk):
        sizes.append(chunk[0].numel())
        return chunk

    likeliest = in_chunks(network, soft, coding, patch=(8, 8, 8), max_voxels=2000, device=cpu)
    kept = likeliest[:, :]
    expected = soft * (soft >= soft.topk(3, dim=0).values[-1])
    torch.testing.assert_close(kept, expected / expected.sum(dim=0), atol=1e-3, rtol=0)
    torch.testing.assert_close(likeliest[4:5, 3:9], kept[4:5, 3:9])
    assert max(sizes) <= 2000


def test_each_spatial_augmentation_is_undone():
    axes = torch.meshgrid([torch.arange(float(n)) for n in (48, 56, 50)], indexing="ij")
    ramps, inner = torch.stack(axes), np.s_[:, 12:-12, 12:-12, 12:-12]
    views = standard_views(ramps.shape[1:], (1, 0.8, 2), mirror_axes=(0, 2))
    kinds = [(bool(v.flips), v.warp is not None, any(v.crop), bool(v.noise)) for v in views]
    assert np.sum(kinds, axis=0).tolist() == [2, 4, 1, 1]
    for view in views[1:-1]:
        seen = view.apply(ramps)
        assert seen.shape != ramps.shape or not torch.allclose(seen, ramps)
        torch.testing.assert_close(view.undo(seen)[inner], ramps[inner], atol=1e-3, rtol=0)
    torch.testing.assert_close(average_views(torch.ones_like, ramps, views), torch.ones_like(ramps))


def test_test_time_augmentation_segments(model):
    scan, truth = blobs(100)
    assert finevox.evaluate(model.segment(scan, tta=True), truth).mean() > 0.85


def test_a_cohort_of_mixed_formats_goes_on_past_a_bad_scan(model, tmp_path):
    scans = tmp_path / "scans"
    finevox.write(blobs(20)[0], scans / "a.nii.gz")
    finevox.write(blobs(21)[0], scans / "b" / "ct.nrrd")
    write_series(scans / "c" / "study" / "series", blobs(22)[0])
    (scans / "bad.nii.gz").write_bytes((scans / "a.nii.gz").read_bytes()[:500])
    with pytest.raises(InputError, match=r"(?s)1 of 4 cases.*bad.nii.gz: is incomplete"):
        finevox.predict(scans, model, scans / "out", probabilities=True)
    assert len(list((scans / "out").glob("*.nii.gz"))) == 6
    for seed, name in enumerate("abc", start=20):
        assert finevox.evaluate(scans / "out" / f"{name}.nii.gz", blobs(seed)[1]).mean() > 0.85
    assert nib.load(scans / "out/a_probabilities.nii.gz").shape == (24, 22, 18, 3)


@pytest.mark.parametrize("ending", [".nii", ".nrrd", ".seg.nrrd", ".mha", ".seg.dcm", ".rt.dcm"])
def test_every_format_comes_from_dicom_and_only_dicom_names_the_patient(model, tmp_path, ending):
    scan, truth = blobs(100)
    series = write_series(tmp_path / "ct", scan)
    finevox.predict(series, model, path := tmp_path / f"mask{ending}")
    assert (PATIENT.encode() in path.read_bytes()) == ending.endswith(".dcm")
    scores = finevox.evaluate(path, truth)
    assert scores.targets == ["ball", "brick"]
    assert scores.mean() > 0.9


def test_no_input_is_overwritten_and_no_result_replaces_another(model, tmp_path):
    for folder in "ab":
        finevox.write(blobs(0)[0], tmp_path / folder / "scan.nii.gz")
    before = (tmp_path / "a/scan.nii.gz").read_bytes()
    with pytest.raises(OutputError, match="is an input"):
        finevox.predict(tmp_path / "a", model, tmp_path / "b/../a")
    with pytest.raises(InputError, match="both named scan"):
        finevox.predict(
            [tmp_path / "a/scan.nii.gz", tmp_path / "b/scan.nii.gz"], model, tmp_path / "out"
        )
    assert (tmp_path / "a/scan.nii.gz").read_bytes() == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"modality": "MR"}, "is MR"),
        ({"array": np.full((9, 9, 9), np.nan)}, "NaN"),
        ({"array": np.zeros((9, 9, 9, 2))}, "2 channel"),
        ({"array": blobs(0)[0].array / 100}, "as after normalising"),
        ({"array": blobs(0)[0].array + 1024}, "intercept is not applied"),
        ({"affine": np.diag([900, 900, 900, 1])}, "above the limit"),
    ],
)
def test_a_scan_that_the_model_cannot_take_is_refused(model, change, cause):
    with pytest.raises(InputError, match=cause):
        model.segment(replace(blobs(0)[0], **change))


def test_a_file_that_is_no_model_is_named(run, tmp_path):
    path, source = tmp_path / "model.safetensors", run / "model.safetensors"
    tensors = load_file(source)
    with safe_open(source, "pt") as file:
        info = json.loads(file.metadata()["finevox"])
    writers = {
        "damaged": lambda: path.write_bytes(source.read_bytes()[:-100]),
        "no finevox model": lambda: torch.save(tensors, path),
        "no finevox metadata": lambda: save_file(tensors, path),
        "Upgrade finevox": lambda: save_file(tensors, path, {"finevox": '{"format_version": 99}'}),
        "checksum": lambda: path.write_bytes(source.read_bytes()[:-4] + b"flip"),
        "do not fit": lambda: save_file({"x": torch.zeros(1)}, path, {"finevox": json.dumps(info)}),
    }
    for cause, write in writers.items():
        write()
        with pytest.raises(InputError, match=f"model.safetensors.*{cause}"):
            finevox.load_model(path)


def test_only_a_mask_is_replaced_inside_an_input_folder(model, tmp_path):
    for name in "ab":
        finevox.write(blobs(0)[0], tmp_path / f"{name}.nii.gz")
    with pytest.raises(OutputError, match="is an input"):
        finevox.predict(tmp_path, model, tmp_path / "b.nii.gz")
    for tta in (False, True):
        assert len(finevox.predict(tmp_path, model, tmp_path / "out", tta=tta)) == 2


def test_drawn_slices_are_kept_by_name(model, tmp_path):
    scan, truth = blobs(100)
    drawn = np.zeros_like(truth.array)
    drawn[..., 9] = np.select([truth.array == 5, truth.array == 9], [9, 5], 0)[..., 9]
    finevox.write(
        replace(truth, array=drawn, label_names={9: "ball", 5: "brick"}), tmp_path / "x.seg.nrrd"
    )
    finevox.write(scan, tmp_path / "ct.nii")
    path = tmp_path / "out.nii"
    finevox.predict(tmp_path / "ct.nii", model, path, keep=tmp_path / "x.seg.nrrd")
    np.testing.assert_array_equal(finevox.read(path).array[..., 9], truth.array[..., 9])
