import csv
import io
import json
from math import isnan

import monai.metrics as monai
import numpy as np
import pytest
import torch
from hypothesis import given
from scipy import ndimage
from scipy.spatial.distance import cdist

import finevox
from finevox import InputError, Target, Volume
from samples import affines, blobs, turns, world_points


def lumps(seed, shape=(22, 20, 14)):
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 2) > 0.02


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(5))
def test_every_measure_agrees_with_monai(seed):
    spacing, masks = (0.7, 0.9, 2.5), (lumps(seed), lumps(seed + 10))
    (score,) = finevox.evaluate(*(Volume(each, np.diag([*spacing, 1])) for each in masks)).rows
    pair = [torch.from_numpy(each)[None, None] for each in masks]
    options = {"include_background": True, "spacing": spacing}
    confusion = monai.get_confusion_matrix(*(each.float() for each in pair))
    named = {"ppv": "precision", "sensitivity": "recall", "pixel_accuracy": "accuracy"}
    named["class_pixel_accuracy"] = "balanced accuracy"
    expected = {
        "dice": monai.compute_dice(*pair),
        "iou": monai.compute_iou(*pair),
        **{ours: monai.compute_confusion_matrix_metric(n, confusion) for ours, n in named.items()},
        "hausdorff_mm": monai.compute_hausdorff_distance(*pair, **options),
        "hd95_mm": monai.compute_hausdorff_distance(*pair, percentile=95, **options),
        "mean_surface_distance_mm": monai.compute_average_surface_distance(
            *pair, symmetric=True, **options
        ),
        "surface_dice": monai.compute_surface_dice(*pair, class_thresholds=[2.0], **options),
    }
    assert score.measures == pytest.approx({k: float(v) for k, v in expected.items()}, rel=1e-5)


@given(affines(), turns)
def test_distances_are_in_the_world_on_any_grid(affine, turn):
    masks = [Volume(lumps(seed, (12, 11, 10)), affine) for seed in (0, 1)]
    edges = [world_points(m, m.array & ~ndimage.binary_erosion(m.array)) for m in masks]
    distances = cdist(*edges)
    scores = finevox.evaluate(masks[0].reoriented(turn), masks[1])
    expected = max(distances.min(axis=0).max(), distances.min(axis=1).max())
    assert scores.mean("hausdorff_mm") == pytest.approx(expected)


def test_confusion_matrix_counts_every_voxel():
    ours, theirs = blobs(0)[1], blobs(1)[1]
    values = (0, 5, 9)
    expected = [[np.sum((theirs.array == t) & (ours.array == p)) for p in values] for t in values]
    assert finevox.evaluate(ours, theirs).confusion_matrix() == expected


def test_missed_and_invented_count_against_and_absent_apart(tmp_path):
    full, empty = np.ones((3, 4, 12), np.uint8), np.zeros((3, 4, 12), np.uint8)
    pairs = {"a1": (full, full), "a2": (empty, full), "a3": (full, empty), "a4": (empty, empty)}
    for name, arrays in pairs.items():
        for side, array in zip(("ours", "truth"), arrays, strict=True):
            finevox.write(Volume(array, np.eye(4)), tmp_path / side / f"{name}.nii.gz")
    scores = finevox.evaluate(tmp_path / "ours", tmp_path / "truth")
    summary = scores.summary()["1"]
    assert [row.status for row in scores.rows] == ["found", "missed", "invented", "absent"]
    assert (summary["dice"], summary["hd95_mm"]) == pytest.approx((1 / 3, 2 * 13 / 3))
    assert summary["absent"] == 1
    assert isnan(scores.rows[3].measures["dice"])
    assert json.loads(scores.to_json())["cases"][3]["dice"] is None


def test_ignored_voxels_count_for_nothing():
    truth = blobs(0)[1]
    ours, theirs = truth.array.copy(), truth.array.copy()
    ours[:, :, ::2], theirs[:, :, ::2] = 5, 77
    scores = finevox.evaluate(
        Volume(ours, truth.affine), Volume(theirs, truth.affine), ignore_label=77
    )
    assert scores.mean() == 1
    assert np.sum(scores.confusion_matrix()) == ours.size // 2


def labelled(values, **known):
    return Volume(np.reshape(values, (-1, 1, 1)), np.eye(4), **known)


def test_targets_match_by_name_across_values_and_spellings():
    ours = labelled([1, 1, 2, 0], label_names={1: "Left_Kidney", 2: "tumor"})
    truth = labelled([7, 7, 1, 1], label_names={7: "left kidney", 1: "tumour"})
    scores = finevox.evaluate(ours, truth)
    assert (scores.mean(target="left kidney"), scores.mean(target="tumour")) == (1, 2 / 3)


def test_a_mapping_bridges_values_that_differ():
    ours, truth = labelled([1, 2, 0], label_names={1: "liver", 2: "tumour"}), labelled([6, 6, 3])
    with pytest.raises(InputError, match="--target"):
        finevox.evaluate(ours, truth)
    assert finevox.evaluate(ours, truth, targets=["liver=1,2:6"]).mean() == 1
    assert finevox.evaluate(ours, truth, targets=["all=liver,tumour:6"]).mean() == 1


@pytest.mark.parametrize(
    "targets", [(Target("liver", (1, 2)),), (Target("liver", (1, 2)), Target("tumour", (2,)))]
)
def test_one_name_for_different_labels_is_refused(targets):
    ours = labelled([1, 1], targets=targets)
    with pytest.raises(InputError, match="join different labels"):
        finevox.evaluate(ours, labelled([1, 2], label_names={1: "liver", 2: "tumour"}))


def test_names_stay_text_in_a_spreadsheet():
    mask = labelled([1], label_names={1: '=HYPERLINK("x"),y'})
    (row,) = csv.DictReader(io.StringIO(finevox.evaluate(mask, mask).to_csv()))
    assert row["target"] == '\'=HYPERLINK("x"),y'
    assert row["dice"] == "1.0"


def test_a_prediction_without_its_truth_is_refused(dataset, tmp_path):
    for name in ("case_0", "other_1"):
        finevox.write(blobs(0)[1], tmp_path / f"{name}.nii.gz")
    with pytest.raises(InputError, match="no case named other_1"):
        finevox.evaluate(tmp_path, dataset)


def test_a_structure_that_one_file_lacks_stays_in_the_mean(tmp_path):
    both = labelled([1, 2], label_names={1: "liver", 2: "tumour"})
    for name, truth in (("a1", both), ("a2", labelled([1, 0], label_names={1: "liver"}))):
        finevox.write(both, tmp_path / "ours" / f"{name}.nii")
        finevox.write(truth, tmp_path / "truth" / f"{name}.seg.nrrd")
    assert finevox.evaluate(tmp_path / "ours", tmp_path / "truth").mean(target="tumour") == 0.5


def test_folders_of_one_case_each_must_still_agree_on_its_name(tmp_path):
    finevox.write(blobs(0)[1], tmp_path / "ours/a.nii")
    finevox.write(blobs(0)[1], tmp_path / "truth/b.nii")
    with pytest.raises(InputError, match="no case named a"):
        finevox.evaluate(tmp_path / "ours", tmp_path / "truth")
