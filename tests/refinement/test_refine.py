from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import finevox
from finevox import InputError, Target, Volume
from finevox.geometry import Reorientation
from finevox.inference.info import CleanUp
from finevox.inference.pieces import clean_up
from finevox.preprocess.coding import Coding
from finevox.refinement.fitting import Anatomy, Example, clear_gain, fit_refinement
from finevox.refinement.foreign import as_prediction
from samples import blobs, decathlon

FINE = np.diag([0.8, 0.8, 1.2, 1])


def coarse_answer(seed):
    """A scan, its mask, and probabilities that are blurred and a little off."""
    scan, truth = blobs(seed, (56, 52, 36), FINE)
    one_hot = np.stack([truth.array == value for value in (0, 5, 9)], axis=3).astype(np.float32)
    blurred = ndimage.gaussian_filter(np.roll(one_hot, 1, axis=0), (2.5, 2.5, 2, 0))
    numbered = Volume(np.searchsorted([0, 5, 9], truth.array), FINE)
    return replace(scan, modality="CT"), numbered, Volume(blurred, FINE)


def dice(mask, truth):
    return finevox.evaluate(mask, truth).mean()


@pytest.mark.parametrize("kind", ["classes", "foreground", "regions", "mask", "npz", "turned"])
def test_any_kind_of_output_is_sharpened(kind, tmp_path):
    scan, truth, soft = coarse_answer(0)
    hard = soft.array.argmax(axis=3)
    output = soft
    if kind == "foreground":
        output, hard = Volume(1 - soft.array[..., 0], FINE), soft.array[..., 0] < 0.5
        truth = Volume(truth.array > 0, FINE)
    elif kind == "regions":
        output = Volume(np.stack([1 - soft.array[..., 0], soft.array[..., 2]], axis=3), FINE)
    elif kind == "mask":
        truth, hard = Volume(truth.array * 40, FINE), hard * 40
        output = Volume(hard, FINE)
    elif kind == "npz":
        np.savez_compressed(output := tmp_path / "case.npz", probabilities=soft.array.T)
    elif kind == "turned":
        output = soft.reoriented(Reorientation((2, 0, 1), (True, False, True)))
    refined = finevox.refine(scan, output)
    np.testing.assert_array_equal(refined.affine, scan.affine)
    assert dice(refined, truth) > dice(Volume(hard, FINE), truth) + 0.03


def test_weights_of_zero_change_nothing():
    scan, _, soft = coarse_answer(0)
    refined = finevox.refine(scan, soft, settings={"k1": 0, "k2": 0})
    np.testing.assert_array_equal(refined.array, soft.array.argmax(axis=3))


@pytest.mark.parametrize("settings", [{}, {"k1": 5}, {"theta_alpha_mm": 6}])
@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_a_small_structure_without_contrast_is_not_worn_away(settings, modality):
    image = np.random.default_rng(0).normal(40, 10, (40, 40, 40))
    mask = Volume(np.pad(np.ones((6, 6, 20), np.uint8), ((17, 17), (17, 17), (10, 10))), FINE)
    scan = Volume(image, FINE, modality=modality)
    assert dice(finevox.refine(scan, mask, settings=settings), mask) > 0.98
    assert dice(finevox.refine(scan, mask, settings={"k1": 3} | settings | {"k2": 0}), mask) < 0.8


def test_noise_makes_no_specks_or_holes():
    ball = np.linalg.norm(np.indices((48, 48, 32)).T - (24, 24, 16), axis=3).T < 12
    image = 40 * ball + np.random.default_rng(0).normal(0, 20, ball.shape)
    mask = Volume(np.roll(ball, 1, axis=0), FINE)
    refined = finevox.refine(Volume(image, FINE, modality="CT"), mask)
    assert dice(refined, Volume(ball, FINE)) > dice(mask, Volume(ball, FINE)) + 0.01
    pieces = [ndimage.label(refined.array == side, np.ones((3, 3, 3)))[1] for side in (0, 1)]
    assert pieces == [1, 1]


def test_an_empty_output_stays_empty():
    scan = coarse_answer(0)[0]
    assert not finevox.refine(scan, Volume(np.zeros(scan.grid.shape), FINE)).array.any()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda soft: replace(soft, array=soft.array[1:]), "does not lie on the grid"),
        (lambda soft: replace(soft, array=10 * soft.array - 5), "logits"),
        (lambda soft: replace(soft, array=soft.array * np.nan), "NaN"),
        (lambda soft: replace(soft, array=soft.array[..., 1:]), "neither sum to 1"),
        (lambda soft: replace(soft, array=(255 * soft.array[..., 1]).astype(np.uint8)), "divide"),
    ],
)
def test_what_is_no_probability_is_refused(spoil, cause):
    scan, _, soft = coarse_answer(0)
    with pytest.raises(InputError, match=cause):
        finevox.refine(scan, spoil(soft))


def test_tuning_through_the_command(cli, tmp_path):
    data = decathlon(tmp_path / "data", 4, make=lambda seed: blobs(seed, (56, 52, 36), FINE))
    for seed in range(4):
        finevox.write(coarse_answer(seed)[2], tmp_path / f"soft/case_{seed}_probabilities.nii")
    status, _, messages = cli(
        *("refine", data / "imagesTr/case_0.nii.gz", tmp_path / "soft/case_0_probabilities.nii"),
        *("-o", tmp_path / "mask.nrrd", "--tune", data, tmp_path / "soft"),
    )
    assert status == 0
    assert "--theta-alpha-mm" in messages
    assert dice(tmp_path / "mask.nrrd", coarse_answer(0)[1]) > 0.95


def examples(outputs):
    result = []
    for seed in range(4):
        scan, truth, soft = coarse_answer(seed)
        prediction, _ = as_prediction(scan, outputs(truth, soft), "cpu")
        result.append(Example(prediction, truth.array.astype(np.uint8)))
    return result


WHOLE = dict.fromkeys("12", Anatomy(one_piece=True, small_piece_ml=3))


def one_hot(labels):
    return Volume(np.eye(3, dtype=np.float32)[labels], FINE)


def test_a_crf_is_kept_only_where_it_helps():
    assert fit_refinement(examples(lambda _, soft: soft), WHOLE, blur_mm=3).crf
    assert not fit_refinement(examples(lambda truth, _: one_hot(truth.array)), WHOLE, blur_mm=3)


def test_strays_are_dropped_but_never_all_but_one_of_several_pieces():
    def with_stray(truth, _):
        labels = truth.array.copy()
        labels[:6, :6, :6] = 2
        return one_hot(labels)

    found = fit_refinement(examples(with_stray), WHOLE, blur_mm=3, seconds=-1)
    assert found.clean_up == {"2": CleanUp(keep_largest=True)}
    pair = Anatomy.of([np.array([150.0, 0.1]), np.array([140.0, 120.0])])
    assert not any(rule.keep_largest for rule in pair.rules())
    assert max(rule.min_ml for rule in pair.rules()) < 120
    assert Anatomy.of([np.array([150.0, 0.1])]).one_piece


def test_a_gain_within_noise_is_none():
    assert clear_gain(np.array([0.05, -0.04, 0.03, -0.02])) == 0
    assert clear_gain(np.array([0.01, 0.012, 0.009])) > 0
    assert clear_gain(np.array([0.3, 0.3])) == 0


def test_a_stray_piece_goes_back_to_the_target_around_it():
    coding = Coding((Target("organ", (1, 2)), Target("lesion", (2,))))
    classes = np.array([1, 2, 1, 2, 2, 1, 0, 2], np.uint8).reshape(-1, 1, 1)
    clean_up(
        classes, {"organ": CleanUp(keep_largest=True), "lesion": CleanUp(min_ml=1.5)}, coding, 1000
    )
    assert classes.ravel().tolist() == [1, 1, 1, 2, 2, 1, 0, 0]
