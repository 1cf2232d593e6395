from math import prod

import numpy as np
import pytest
import torch
from torch.nn import functional

from finevox import InputError, Target, Volume
from finevox.experiments.phantoms import phantom
from finevox.preprocess.choices import Choices
from finevox.preprocess.coding import IGNORED, Coding
from finevox.preprocess.fingerprint import fingerprint, sided_axes
from finevox.preprocess.intensity import normalised_slabs
from finevox.preprocess.plan import Normalisation
from finevox.preprocess.planner import make_plan
from finevox.preprocess.resize import Resizer, resize_classes, transform_axes
from samples import blobs

ONE = Coding((Target("one", (1,)),))


def print_of(structure, spacing_mm=(1, 1, 1), shape=(160, 160, 120)):
    labels = np.zeros(shape, np.uint8)
    labels[structure] = 1
    affine = np.diag([*spacing_mm, 1])
    image = np.random.default_rng(0).integers(1, 200, shape, np.int16)
    return fingerprint(
        Volume(image, affine, modality="CT"), Volume(labels, affine), keep_labels=True
    )


def plan_for(case, work=5e7, memory_bytes=4 << 30, arch="secdc"):
    return make_plan(
        [case], ONE, arch=arch, work=work, memory_bytes=memory_bytes, choices=Choices()
    )


def test_voxels_coarsen_for_a_large_organ_but_not_past_a_thin_one():
    assert min(plan_for(print_of(np.s_[30:120, 30:120, 20:90])).spacing_mm) > 1.8
    assert max(plan_for(print_of(np.s_[30:31, 30:31, 20:90])).spacing_mm) < 1.7


def test_thick_slices_are_pooled_late():
    plan = plan_for(print_of(np.s_[30:90, 30:90, 5:15], (0.6, 0.6, 6), (160, 160, 24)), work=2e9)
    assert plan.spacing_mm[2] == 6
    assert (plan.layout.kernels[0], plan.layout.strides[0]) == ((3, 3, 1), (2, 2, 1))
    assert plan.layout.kernels[-1] == (3, 3, 3)


def test_more_time_buys_finer_voxels_and_a_larger_model_within_memory():
    case = print_of(np.s_[30:120, 30:120, 20:90])
    short, long, cramped = (
        plan_for(case),
        plan_for(case, 1e13, 80 << 30),
        plan_for(case, 1e13, 8 << 30),
    )
    assert long.spacing_mm[0] < short.spacing_mm[0]
    assert long.layout.widths[0] > short.layout.widths[0]
    assert cramped.batch * prod(cramped.patch) < long.batch * prod(long.patch)


def test_sides_are_found_from_the_data_and_from_names():
    unnamed = [Target("a", (3,)), Target("b", (4,))]
    kidneys = [fingerprint(*phantom(seed, spacing_mm=(8, 8, 8))) for seed in range(4)]
    assert 0 in sided_axes(kidneys, unnamed)
    anywhere = [fingerprint(*blobs(seed)) for seed in range(20)]
    assert sided_axes(anywhere, [Target("ball", (5,)), Target("brick", (9,))]) == ()
    assert sided_axes(anywhere, [Target("ball_L", (5,))]) == (0,)


def test_resizing_is_linear_up_and_a_mean_down():
    values = torch.randn(6, 8, 4)
    up = functional.interpolate(values[None, None], (13, 8, 9), mode="trilinear")[0, 0]
    torch.testing.assert_close(
        transform_axes(Resizer.of(values.shape, up.shape).weights, values), up
    )
    down = functional.avg_pool3d(values[None], (3, 2, 1))[0]
    transposed = values.permute(2, 0, 1).contiguous().permute(1, 2, 0)
    torch.testing.assert_close(
        transform_axes(Resizer.of(values.shape, down.shape).weights, transposed), down
    )


def test_a_coarse_voxel_gets_its_commonest_class():
    classes = np.random.default_rng(0).integers(0, 3, (9, 9, 9), np.uint8)
    counts = functional.avg_pool3d(
        functional.one_hot(torch.tensor(classes).long()).movedim(-1, 0).float(), 3
    )
    chosen = counts.gather(0, torch.tensor(resize_classes(classes, (3, 3, 3))).long()[None])
    torch.testing.assert_close(chosen[0], counts.amax(dim=0))


def test_a_lone_labelled_slice_survives_thicker_voxels():
    classes = np.full((4, 4, 12), IGNORED, np.uint8)
    classes[:2, :, 4], classes[2:, :, 4] = 1, 0
    assert resize_classes(classes, (4, 4, 4))[1:3, 0].tolist() == [
        [255, 1, 255, 255],
        [255, 0, 255, 255],
    ]


def test_equalising_flattens_the_histogram():
    values = np.random.default_rng(0).normal(100, 60, (40, 40, 40))
    (result,) = normalised_slabs(values, Normalisation(method="equalise", window=(-150, 350)))
    np.testing.assert_allclose(np.quantile(result, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.02)


def test_nested_targets_come_back_as_their_label_values():
    coding = Coding((Target("ET", (4,)), Target("WT", (1, 2, 4)), Target("TC", (1, 4))))
    labels = np.array([[[0, 1, 2, 4]]])
    probabilities = torch.tensor(coding.membership[coding.encode(labels)]).movedim(-1, 0).float()
    assert coding.decode(coding.decide(probabilities).numpy()).tolist() == labels.tolist()
    assert [coding.class_around(index) for index in range(3)] == [3, 0, 2]


def test_targets_that_overlap_in_part_are_refused():
    with pytest.raises(InputError, match="disjoint or nested"):
        Coding((Target("a", (1, 2)), Target("b", (2, 3))))
