import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import finevox
from finevox import InputError, Volume
from finevox.experiments.phantoms import phantom
from finevox.inference.locating import BUILT_IN, model_path
from finevox.modality import why_not_hu, why_not_stripped
from samples import blobs

CHANNELS = ("flair", "t1", "t1ce", "t2")


@pytest.fixture(scope="module")
def liver():
    return finevox.load_model("liver")


def head(layers):
    """An ellipsoid whose values step, at depths in millimetres, as `layers` says."""
    points = (np.indices((70, 80, 70)).T - (35, 40, 35)) * 3
    depth = ndimage.distance_transform_edt(np.square(points / (72, 88, 70)).sum(3).T < 1, 3)
    array = np.full(depth.shape, layers.pop(None), float)
    for start, value in layers.items():
        array[depth > start] = np.random.default_rng(0).normal(value, 4, (depth > start).sum())
    return Volume(array, np.diag([3, 3, 3, 1]))


def as_brats(scan):
    return replace(scan, array=np.stack([scan.array] * 4, axis=3), channel_names=CHANNELS)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_model_is_small_and_has_a_card(cli, name):
    assert model_path(name).stat().st_size < 6e6
    card = cli("inspect", name)[1]
    assert all(word in card for word in ("credit", "terms", "accuracy", "expects", "esearch"))
    last_stage = "finish.toml" if name == "brain-tumour" else "recipe.toml"
    shipped = finevox.load_recipe(model_path(name).with_name(last_stage))
    trained_with = finevox.Recipe.model_validate(finevox.inspect(name)["provenance"]["recipe"])
    assert trained_with == shipped


def test_a_name_that_is_also_a_run_is_not_guessed(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "liver").mkdir()
    assert model_path("liver") == model_path("finevox:Liver")
    shutil.copy(run / "model.safetensors", "liver")
    with pytest.raises(InputError, match="both a built-in model"):
        finevox.load_model("liver")
    assert finevox.load_model("./liver").info.targets[0].name == "ball"


def test_a_head_gets_an_empty_liver_mask_and_a_message(liver, cli, tmp_path):
    finevox.write(head({None: -1000, 0: 20, 5: 900, 12: 35}), tmp_path / "head.nii")
    status, volumes, messages = cli("predict", tmp_path, "-m", "liver", "-o", tmp_path / "out")
    assert (status, "no liver was found" in messages, volumes.split()[-1]) == (0, True, "0.0")
    assert not finevox.read(tmp_path / "out/head.nii.gz").array.any()


@pytest.mark.parametrize("window", [(-1024, 3000), (-40, 160), (0, 200), (0, 500), (-150, 250)])
def test_a_ct_in_any_window_is_in_hu(window):
    scan = phantom(0)[0]
    assert why_not_hu(replace(scan, array=scan.array.clip(*window), modality=None)) is None


@pytest.mark.parametrize(
    "change",
    [
        lambda hu: hu + 1024,
        lambda hu: hu - 1024,
        lambda hu: (hu - hu.mean()) / hu.std(),
        lambda hu: (hu.clip(-150, 250) + 150) / 400,
        lambda hu: np.uint8((hu.clip(-150, 250) + 150) / 400 * 255),
        lambda hu: np.abs(np.where(hu < -500, 0, hu + 150) + np.sin(hu) * 9),  # Like an MR.
    ],
)
def test_other_values_are_refused(liver, change):
    scan = phantom(0)[0]
    with pytest.raises(InputError, match="Hounsfield"):
        liver.segment(replace(scan, array=change(scan.array), modality=None))


@pytest.mark.parametrize(
    "layers", [{None: 0, 0: 300, 6: 20, 12: 200}, {None: 0, 0: 200, 3: 400, 7: 60, 13: 250}]
)
def test_a_head_with_its_skull_is_refused(layers):
    with pytest.raises(InputError, match="Strip the skull"):
        finevox.load_model("brain-tumour").segment(as_brats(head(layers)))


def test_a_stripped_brain_passes_after_spline_resampling():
    scan = replace(head({None: 0, 0: 150, 4: 200}), affine=np.diag([2.6, 2.6, 2.6, 1]))
    assert why_not_stripped(replace(scan, array=ndimage.shift(scan.array, 0.4))) is None


def test_a_head_in_noise_is_refused():
    scan = head({None: 0, 0: 200})
    noisy = np.abs(scan.array + np.random.default_rng(0).normal(0, 5, scan.array.shape))
    with pytest.raises(InputError, match="Strip the skull"):
        finevox.load_model("brain-tumour").segment(as_brats(replace(scan, array=noisy)))


def test_fine_tuned_weights_keep_their_terms(dataset, tmp_path):
    model = finevox.train(dataset, tmp_path, steps=1, start_from="liver", fold="all")
    assert set(model.info.card) == {"credit", "terms"}
    assert model.segment(blobs(0)[0]).label_names == {5: "ball", 9: "brick"}


def test_a_liver_is_found_in_two_slices(shared_data):
    case = finevox.open_dataset(shared_data / "abdomen")[0]
    scan, liver = case.read_image(), case.read_label().array == 6
    slab = np.s_[:, :, (widest := liver.sum(axis=(0, 1)).argmax()) : widest + 2]
    mask = finevox.load_model("liver").segment(finevox.Volume(scan.array[slab], scan.affine))
    assert (
        finevox.evaluate(mask, finevox.Volume(liver[slab], scan.affine), targets="liver=1").mean()
        > 0.85
    )


def test_liver_straight_from_ircads_zips(liver, shared_data, tmp_path):
    patient = shared_data / "native/3Dircadb1.17"
    (result,) = finevox.predict(patient, liver, tmp_path / "liver.nii.gz")
    assert finevox.evaluate(result.path, patient, targets=["liver"]).mean() > 0.95


def test_the_brain_model_matches_channels_by_name_and_writes_1_to_3(shared_data):
    folder, model = shared_data / "native/Brats18_CBICA_AQN_1", finevox.load_model("brain-tumour")
    scan = finevox.read(folder)
    mask = model.segment(scan)
    assert set(np.unique(mask.array)) == {0, 1, 2, 3}
    assert finevox.evaluate(mask, folder).mean() > 0.75
    backwards = replace(scan, array=scan.array[..., ::-1], channel_names=scan.channel_names[::-1])
    np.testing.assert_array_equal(model.segment(backwards).array, mask.array)
