import nibabel as nib
import numpy as np
import pytest
from hypothesis import given

from finevox import InputError, Volume
from finevox.geometry import Grid, Reorientation, bounding_box
from finevox.labels import label_values
from finevox.resampling import resample
from samples import affines, assert_same_in_the_world, turns, world_points

VOXELS = np.arange(4 * 5 * 6).reshape(4, 5, 6)


@given(affines(), turns)
def test_reorienting_moves_no_voxel_and_is_undone(affine, turn):
    volume = Volume(VOXELS, affine)
    turned = volume.reoriented(turn)
    assert_same_in_the_world(turned, volume)
    np.testing.assert_array_equal(turned.reoriented(turn.inverse()).array, VOXELS)
    np.testing.assert_array_equal(turned.aligned_to(volume).array, VOXELS)
    assert turned.in_memory_order().array.flags.c_contiguous


@given(affines(shear=False))
def test_nearest_axes_agree_with_nibabel(affine):
    upright = Volume(VOXELS, affine).reoriented(Reorientation.to_ras(affine))
    assert nib.aff2axcodes(upright.affine) == ("R", "A", "S")


def test_rounding_noise_is_accepted_and_a_real_offset_is_refused():
    scan = Volume(VOXELS, np.eye(4))
    Volume(VOXELS, np.eye(4) + 1e-4).aligned_to(scan)
    with pytest.raises(InputError, match=r"20\.0 mm apart"):
        Volume(VOXELS, nib.affines.from_matvec(np.eye(3), [0, 20, 0])).aligned_to(scan)


@given(affines())
def test_resampling_reproduces_a_ramp_in_the_world(affine):
    shape, everywhere = (12, 12, 12), np.ones((12, 12, 12), bool)
    ramp = world_points(Volume(everywhere, affine), everywhere) @ [1, -2, 0.5]
    inner = affine @ nib.affines.from_matvec([[1, 0.2, 0], [0, 0.7, 0], [0.1, 0, 1.3]], [2.3, 3, 2])
    result = resample(Volume(ramp.reshape(shape), affine), Grid((5, 5, 5), inner))
    expected = world_points(result, np.ones((5, 5, 5))) @ [1, -2, 0.5]
    np.testing.assert_allclose(result.array.ravel(), expected, atol=1e-3)


@given(turns)
def test_box_and_values_in_any_memory_order(turn):
    labels = np.zeros((6, 7, 8), np.int16)
    labels[1:3, 2, 4:8], labels[4, 5, 3] = 300, -2
    turned = turn.apply(labels)
    where = np.argwhere(turned)
    assert bounding_box(turned) == tuple(map(slice, where.min(axis=0), where.max(axis=0) + 1))
    assert label_values(turned) == [-2, 300]


@pytest.mark.parametrize(
    ("array", "affine", "cause"),
    [
        (np.zeros((3, 3)), np.eye(4), "3D"),
        (VOXELS, np.diag([1, 0, 1, 1]), "singular"),
        (VOXELS, np.full((4, 4), np.nan), "finite"),
        (VOXELS.astype(complex), np.eye(4), "real numbers"),
    ],
)
def test_a_volume_is_valid_or_refused(array, affine, cause):
    with pytest.raises(InputError, match=cause):
        Volume(array, affine)
