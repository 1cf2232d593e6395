import monai.losses as monai
import numpy as np
import pytest
import torch
from torch.nn import functional

import finevox
from finevox import InputError, Target
from finevox.durations import format_duration, parse_duration
from finevox.preprocess.coding import IGNORED, Coding
from finevox.preprocess.plan import Normalisation
from finevox.training.appearance import with_less_contrast, with_thick_slices
from finevox.training.cache import Cache, write_cache
from finevox.training.fine_tuning import adapted_recipe
from finevox.training.losses import Objective
from finevox.training.optimisers import orthogonalised
from finevox.training.recipe import Augmentation, Loss, Recipe
from finevox.training.sampling import Sampler
from finevox.training.team import Team

CPU = torch.device("cpu")
APART = Coding((Target("a", (1,)), Target("b", (2,))))
NESTED = Coding((Target("a", (1, 2)), Target("b", (2,))))


def objective(coding, **settings):
    return Objective(Loss(balance=0, **settings), coding, np.ones(256), Team(CPU))


def batch(outputs):
    generator = torch.Generator().manual_seed(0)
    classes = torch.randint(3, (2, 6, 6, 6), generator=generator, dtype=torch.uint8)
    return torch.randn(2, outputs, 6, 6, 6, generator=generator), classes


@pytest.mark.parametrize("limit", [0, 10**6])
def test_loss_is_monais_dice_and_torchs_cross_entropy(limit, monkeypatch):
    monkeypatch.setattr("finevox.training.losses._MAX_SCATTERED", limit)
    logits, classes = batch(3)
    dice = monai.DiceLoss(
        False, to_onehot_y=True, softmax=True, batch=True, smooth_nr=1, smooth_dr=1
    )
    expected = 0.9 * dice(logits, classes[:, None]) + 0.1 * functional.cross_entropy(
        logits, classes.long()
    )
    torch.testing.assert_close(objective(APART, alpha=0.1)(logits, classes, 0.7), expected)
    torch.testing.assert_close(objective(APART, alpha="ramp")(logits, classes, 0.1), expected)


def test_beta_weighs_the_background_as_in_equation_13():
    logits, classes = batch(2)
    truth, p = torch.stack([classes > 0, classes == 2], dim=1).float(), logits.sigmoid()
    expected = -(truth * p.log() + 0.3 * (1 - truth) * (1 - p).log()).mean()
    torch.testing.assert_close(objective(NESTED, alpha=1, beta=0.3)(logits, classes, 0), expected)


@pytest.mark.parametrize("coding", [APART, NESTED])
def test_ignored_voxels_get_no_gradient(coding):
    logits, classes = batch(coding.outputs)
    classes[..., ::2] = IGNORED
    objective(coding)(logits.requires_grad_(), classes, 0).backward()
    assert not logits.grad[..., ::2].any()
    assert logits.grad[..., 1::2].all()


@pytest.fixture
def halves(tmp_path):
    """A cached case whose image shows its class: 1 on one side, and 2 on the other."""
    classes = np.ones((20, 20, 20), np.uint8)
    classes[10:] = 2
    write_cache(tmp_path, [(torch.tensor(classes)[None].float(), classes)])
    return Cache(tmp_path, CPU).cases


@pytest.mark.parametrize(("sided", "mirrored"), [((0,), False), ((), True)])
def test_sided_labels_are_never_mirrored(halves, model, sided, mirrored):
    plan = model.info.plan.model_copy(update={"sided_axes": sided})
    sampler = Sampler(halves, plan, Augmentation(mirror=(0, 1, 2)), CPU)
    patches = torch.cat([sampler.batch(seed)[1] for seed in range(20)])
    assert bool((patches[:, 2, 8, 8] > patches[:, -3, 8, 8]).any()) == mirrored


def test_image_and_labels_warp_together(halves, model):
    settings = Augmentation(warp=1, rotation_degrees=30, elastic_mm=3, intensity=0)
    sampler = Sampler(halves, model.info.plan, settings, CPU)
    images, classes = sampler.batch(0)
    pure = (images[:, 0] > 1.99) | ((images[:, 0] < 1.01) & (classes > 0))
    assert 0.5 < pure.float().mean() < 1
    assert torch.equal(images[:, 0][pure].round().byte(), classes[pure])
    assert torch.equal(sampler.batch(0)[0], images)


def test_orthogonalising_keeps_the_singular_vectors():
    matrix = torch.randn(1, 12, 40, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix[0], full_matrices=False)
    core = left.T @ orthogonalised(matrix)[0] @ right.T
    torch.testing.assert_close(core, torch.eye(12), atol=0.35, rtol=0)
    assert (core - core.diag().diag()).abs().max() < 1e-3


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("10 Min", 600), ("1h30m", 5400), ("1.5 hours", 5400)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == parse_duration(format_duration(seconds)) == seconds


@pytest.mark.parametrize("text", ["10", "fast", "0s", "-1m", "5ms"])
def test_a_duration_needs_a_unit_and_a_length(text):
    with pytest.raises(InputError):
        parse_duration(text)


@pytest.mark.parametrize("name", ["default", "gfcn-paper", "secdc-paper"])
def test_a_recipe_survives_its_file(name, tmp_path):
    finevox.load_recipe(name).save(tmp_path / "mine.toml")
    assert finevox.load_recipe(tmp_path / "mine.toml") == finevox.load_recipe(name)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[optimiser]\nlerning_rate = 1", "did you mean 'optimiser.learning_rate'"),
        ("[optimizer]\nmethod = 'sgd'", "did you mean 'optimiser'"),
        ("alpha = 0.1", "did you mean 'loss.alpha'"),
        ("[optimiser]\nlearning_rate = -1", "optimiser.learning_rate: .*greater than 0"),
        ("steps = ", "not valid TOML"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        finevox.load_recipe(tmp_path / "mine.toml")


def test_a_recipe_file_only_needs_what_it_changes(tmp_path):
    (tmp_path / "mine.toml").write_text("\ufeff[loss]\r\nalpha = 'ramp'\r\n", encoding="utf-8")
    assert finevox.load_recipe(tmp_path / "mine.toml") == Recipe(loss=Loss(alpha="ramp"))


def test_a_cut_off_patch_loses_its_labels_with_its_image(halves, model):
    settings = Augmentation(warp=0, intensity=0, cut_off=1)
    images, classes = Sampler(halves, model.info.plan, settings, CPU).batch(0)
    for image, own in zip(images[:, 0], classes, strict=True):
        lost = (own == 0).flatten(0, 1).all(dim=0)
        assert lost.any()
        assert (image[..., lost] == 1).all()


def test_a_decoy_is_unlabelled_and_within_the_window(halves, model):
    plan = model.info.plan
    images, classes = Sampler(halves, plan, Augmentation(intensity=0, decoys=1), CPU).batch(0)
    low, high = plan.normalisation[0].span
    assert not classes.any()
    assert low - 1e-4 <= images.min() < images.max() <= high + 1e-4


def test_less_contrast_darkens_only_enhanced_tissue():
    rule = Normalisation(method="fixed", window=(-40, 160), mean=100, std=30)
    hu = torch.tensor([-40.0, 20, 110])
    faded = with_less_contrast((hu - 100) / 30, rule, np.random.default_rng(0)) * 30 + 100
    torch.testing.assert_close(faded[:2], hu[:2])
    assert 35 < faded[2] < 100


def test_thick_slices_blur_one_axis_and_keep_the_mean(model):
    image = torch.randn(16, 16, 16, 2, generator=torch.Generator().manual_seed(0)) + 5
    thick = with_thick_slices(image, model.info.plan, np.random.default_rng(1))
    smoothness = sorted(float(thick.diff(dim=axis).std() / thick.std()) for axis in range(3))
    assert smoothness[0] < 0.7 * smoothness[1]
    assert float(thick.mean()) == pytest.approx(5, abs=0.05)


def test_only_known_targets_are_fine_tuned_gently(model):
    other = model.info.model_copy(update={"targets": model.info.targets[::-1]})
    rates = [
        adapted_recipe(finevox.Recipe(), model.info, each).optimiser.learning_rate
        for each in (model.info, other)
    ]
    assert rates == pytest.approx([0.3 * 0.012, 0.9 * 0.012])
