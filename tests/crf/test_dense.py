import pytest
import torch
from scipy import ndimage
from torch.func import functional_call

import finevox
from brute_force import brute_force_crf, contested_agreement
from finevox import DenseCRF
from finevox.crf import Contenders, refine_undecided


def scene(shape, classes, channels, seed=0):
    """Regions of their own brightness, and logits that are blurred and partly wrong."""
    generator = torch.Generator().manual_seed(seed)

    def smooth(count, sigma):
        noise = torch.randn(count, *shape, generator=generator).numpy()
        field = torch.from_numpy(ndimage.gaussian_filter(noise, (0, *[sigma] * len(shape))))
        return field / field.std()

    fields = smooth(classes, 3)
    levels = 50 + 150 * torch.rand(channels, classes, generator=generator)
    image = levels[:, fields.argmax(dim=0)] + 10 * torch.randn(
        channels, *shape, generator=generator
    )
    return 2 * fields + smooth(classes, 1), image


def varied(crf):
    with torch.no_grad():
        crf.k0 += 0.3 * torch.rand(crf.k0.shape, generator=torch.Generator().manual_seed(1))
    return crf


@pytest.mark.parametrize(
    ("shape", "spacing_mm", "classes", "channels", "nested"),
    [
        ((24, 20, 10), (0.7, 0.8, 2.5), 2, 1, False),
        ((18, 18, 14), (1, 1, 1), 4, 4, False),
        ((18, 18, 14), (1, 1, 1.5), 3, 2, True),
        ((16, 16, 12), (1, 1, 1), 2, 7, False),
        ((64, 70), (0.5, 0.6), 3, 1, False),
    ],
)
def test_matches_all_pairs(shape, spacing_mm, classes, channels, nested):
    logits, image = scene(shape, classes, channels)
    crf = varied(DenseCRF(classes, nested=nested, theta_alpha_mm=6, theta_gamma_mm=2, k1=3, k2=1))
    exact = brute_force_crf(crf, logits, image, spacing_mm)
    refined = crf(logits[None], image[None], spacing_mm)[0].detach()
    fast = refined.sigmoid() if nested else refined.softmax(dim=0)
    assert (fast - exact).abs().mean() < 0.003
    if not nested:
        agreement, contested = contested_agreement(logits, exact, fast)
        assert contested > 200
        assert agreement >= 0.985


@pytest.mark.parametrize(("channels", "nested"), [(1, False), (3, False), (1, True)])
def test_gradients(channels, nested):
    logits, image = scene((5, 4, 4), 3, channels)
    crf = varied(DenseCRF(3, nested=nested, theta_alpha_mm=4, theta_gamma_mm=4, rounds=3)).double()

    def run(unary, k0, k1, k2):
        return functional_call(crf, {"k0": k0, "k1": k1, "k2": k2}, (unary, image[None].double()))

    inputs = [
        each.detach().double().requires_grad_() for each in (logits[None], crf.k0, crf.k1, crf.k2)
    ]
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True)
    assert all(
        each.abs().sum() > 0 for each in torch.autograd.grad(run(*inputs).square().sum(), inputs)
    )


def test_a_far_voxel_is_heard():
    logits = torch.zeros(1, 2, 100, 4, 4, requires_grad=True)
    crf = DenseCRF(2, theta_alpha_mm=25, rounds=1)
    crf(logits, torch.zeros(1, 1, 100, 4, 4))[0, 1, 0, 0, 0].backward()
    assert logits.grad[0, 1, 99].abs().min() > 0


def test_items_of_a_batch_do_not_mix():
    logits, images = (
        torch.stack(part) for part in zip(*(scene((9, 9, 9), 2, 1, s) for s in (0, 1)), strict=True)
    )
    crf = DenseCRF(2)
    torch.testing.assert_close(crf(logits, images)[1:], crf(logits[1:], images[1:]))


@pytest.mark.parametrize(("classes", "channels"), [(2, 1), (3, 4), (7, 1), (6, 2)])
def test_updating_only_undecided_voxels_gives_the_same_labels(classes, channels):
    logits, image = scene((40, 36, 20), classes, channels)
    logits, crf = 2 * logits, DenseCRF(classes, theta_alpha_mm=5, k1=3, k2=1)
    labels, start = logits.argmax(dim=0).byte(), logits.softmax(dim=0)
    voxels, refined = refine_undecided(
        crf, labels, torch.eye(classes)[:, 1:], lambda box: start[:, *box], image, (1, 1, 2)
    )
    assert voxels.shape[1] < 0.95 * labels.numel()
    sparse = start.clone()
    sparse[:, *voxels] = torch.stack([refined[own] for own in range(classes)])
    dense = crf(logits[None], image[None], (1, 1, 2))[0].detach().softmax(dim=0)
    assert contested_agreement(start, dense, sparse)[0] > 0.985


def test_the_default_sees_edges_in_a_normalised_image():
    logits, image = scene((16, 16, 16), 2, 1)
    image = (image - image.mean()) / image.std()
    default, half, blind = (
        DenseCRF(2, k1=4, theta_beta=beta)(logits[None], image[None]) for beta in (None, 0.5, 20)
    )
    torch.testing.assert_close(default, half, atol=0.02, rtol=0)
    assert (default - blind).abs().max() > 0.5


def test_monais_tensors_keep_their_place_and_give_their_spacing():
    from monai.data import MetaTensor, list_data_collate

    spacings = [(1.0, 1.0, 3.0), (2.0, 2.0, 2.0)]
    pairs = [scene((9, 9, 9), 2, 1, seed) for seed in range(2)]
    logits, images = (
        list_data_collate(
            [
                MetaTensor(v, torch.tensor([*mm, 1]).diag())
                for v, mm in zip(part, spacings, strict=True)
            ]
        )
        for part in zip(*pairs, strict=True)
    )
    crf = DenseCRF(2)
    refined = crf(logits, images, images.pixdim)
    assert refined.affine.equal(logits.affine)
    for own, (unary, image), mm in zip(refined.as_tensor(), pairs, [spacings[0], 2], strict=True):
        torch.testing.assert_close(own, crf(unary[None], image[None], mm)[0])
    refined.sum().backward()
    assert crf.k1.grad != 0


@pytest.mark.parametrize("channels", [1, 2])
def test_many_classes_on_a_whole_scan_match_all_pairs(channels):
    logits, image = scene((22, 20, 14), 8, channels)
    crf, start = DenseCRF(8, theta_alpha_mm=4, k1=3, k2=1), logits.softmax(dim=0)
    labels, membership = logits.argmax(dim=0).byte(), torch.eye(8)[:, 1:]
    voxels, refined = refine_undecided(
        crf, labels, membership, lambda box: start[:, *box], image, (1, 1, 2)
    )
    assert isinstance(refined, Contenders)
    ours = start.clone()
    ours[:, *voxels] = torch.stack([refined[own] for own in range(8)])
    assert (
        contested_agreement(start, brute_force_crf(crf, logits, image, (1, 1, 2)), ours)[0] > 0.98
    )


def test_trains_behind_a_network():
    _, image = scene((12, 12, 12), 2, 1)
    truth = (image[0] > image.mean()).long()[None]
    network, crf = torch.nn.Conv3d(1, 2, 1), DenseCRF(2, k1=0, k2=0)
    optimiser, losses = torch.optim.Adam([*network.parameters(), *crf.parameters()], 0.1), []
    for _ in range(25):
        logits = crf(network((image[None] - image.mean()) / 100), image[None])
        losses.append(torch.nn.functional.cross_entropy(logits, truth))
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.8 * losses[0]
    assert crf.k1 != 0


@pytest.mark.parametrize("name", ["liver", "brain"])
def test_matches_all_pairs_on_a_real_crop(shared_data, name):
    case = finevox.open_dataset(shared_data / name).cases[0]
    scan = case.read_image()
    inside = case.read_label(scan).array > 0
    edge = torch.from_numpy(inside & ~ndimage.binary_erosion(inside)).nonzero()
    box = tuple(slice(middle - 10, middle + 10) for middle in edge[len(edge) // 2].tolist())
    image = torch.stack(
        [torch.from_numpy(each[box].copy()).float() for each in scan.channel_arrays]
    )
    image *= 40 / image.flatten(1).std(dim=1).view(-1, 1, 1, 1)
    margin = 8 * torch.from_numpy(ndimage.gaussian_filter(inside[box].astype("f4"), 2.5) - 0.5)
    logits = torch.stack([torch.zeros_like(margin), margin + scene(margin.shape, 1, 1)[0][0] / 2])
    crf = DenseCRF(2, k1=4, k2=1)
    fast = crf(logits[None], image[None], scan.spacing_mm)[0].detach().softmax(dim=0)
    exact = brute_force_crf(crf, logits, image, scan.spacing_mm)
    assert contested_agreement(logits, exact, fast)[0] >= 0.99


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_agrees_with_the_cpu():
    logits, image = (each[None] for each in scene((20, 20, 12), 3, 1))
    expected = DenseCRF(3)(logits, image)
    found = DenseCRF(3).cuda()(logits.cuda(), image.cuda()).cpu()
    torch.testing.assert_close(found, expected, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize(
    ("logits", "image", "cause"),
    [
        (torch.zeros(1, 3, 4, 4), torch.zeros(1, 1, 4, 4), "expected logits"),
        (torch.zeros(1, 2, 4, 4), torch.zeros(1, 1, 4, 5), "differ"),
        (torch.zeros(1, 2, 4, 4), torch.full((1, 1, 4, 4), torch.nan), "NaN"),
    ],
)
def test_bad_input_is_named(logits, image, cause):
    with pytest.raises(ValueError, match=cause):
        DenseCRF(2)(logits, image)
