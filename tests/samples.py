"""Small inputs that the tests make for themselves."""

import json
from itertools import permutations

import numpy as np
import torch
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import finevox
from finevox import Volume
from finevox.geometry import Reorientation
from finevox.training.recipe import Recipe

TINY = Recipe.model_validate({"plan": {"patch": (16, 16, 16), "batch": 2, "width": 12}})
NAMES = {5: "ball", 9: "brick"}

turns = st.builds(
    Reorientation,
    st.sampled_from(list(permutations(range(3)))),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
)


@st.composite
def affines(draw, shear=True):
    """Any axis order, oblique by up to 30 degrees, and perhaps sheared as by a tilted gantry."""
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    turn = draw(turns)
    axes = np.eye(3)[:, turn.order] * np.where(turn.flips, -1, 1)
    tilt = np.eye(3)
    tilt[1, 2] = draw(st.sampled_from([0, 0.3])) if shear else 0
    degrees = draw(st.sampled_from([0, 17])) * random.uniform(-1, 1, 3)
    affine = np.eye(4)
    rotation = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    affine[:3, :3] = rotation @ axes @ tilt * random.uniform(0.5, 4, 3)
    affine[:3, 3] = random.uniform(-300, 300, 3)
    return affine


def weights_of(model):
    return torch.cat([each.flatten().float() for each in model.weights.values()])


def world_points(volume, where):
    return np.argwhere(where) @ volume.affine[:3, :3].T + volume.affine[:3, 3]


def assert_same_in_the_world(found, expected):
    """Looks each expected voxel up by its position, so it relies on none of our reorienting."""
    points = world_points(expected, np.ones(expected.grid.shape, bool))
    indices = (points - found.affine[:3, 3]) @ np.linalg.inv(found.affine[:3, :3]).T
    np.testing.assert_allclose(indices, indices.round(), atol=0.01)
    assert found.array.size == expected.array.size
    assert indices.min() > -0.5
    values = found.array[tuple(indices.round().astype(int).T)]
    np.testing.assert_array_equal(values, expected.array.reshape(values.shape))


def blobs(seed, shape=(24, 22, 18), affine=None):
    """A CT with a bright ball (label 5) and a darker brick (label 9), and its mask."""
    random = np.random.default_rng(seed)
    points = np.indices(shape).transpose(1, 2, 3, 0) / shape
    labels = np.zeros(shape, np.uint8)
    labels[np.linalg.norm(points - random.uniform(0.3, 0.7, 3), axis=3) < 0.25] = 5
    labels[np.abs(points - random.uniform(0.25, 0.75, 3)).max(axis=3) < 0.15] = 9
    image = np.select([labels == 5, labels == 9], [200, 100], -60) + random.normal(0, 8, shape)
    affine = np.diag([2.0, 2.0, 2.0, 1.0]) if affine is None else affine
    return Volume(image.astype(np.int16), affine), Volume(labels, affine)


def decathlon(root, cases=8, names=NAMES, make=blobs):
    pairs = []
    for number in range(cases):
        pair = {key: f"./{key}sTr/case_{number}.nii.gz" for key in ("image", "label")}
        for volume, path in zip(make(number), pair.values(), strict=True):
            finevox.write(volume, root / path)
        pairs.append(pair)
    labels = {"0": "background"} | {str(value): name for value, name in names.items()}
    description = {"modality": {"0": "CT"}, "labels": labels, "training": pairs}
    (root / "dataset.json").write_text(json.dumps(description))
    return root


def brats_case(folder, seed, *, new_naming):
    scan, mask = blobs(seed)
    labels = np.select([mask.array == 5, mask.array == 9], [2, 3 if new_naming else 4], 0)
    labels[0, 0, 0] = 1
    keys = (
        ("t2f", "t1n", "t1c", "t2w", "seg") if new_naming else ("flair", "t1", "t1ce", "t2", "seg")
    )
    arrays = [(scan.array + 100 * (index + 1)) for index in range(4)] + [labels.astype(np.uint8)]
    for key, array in zip(keys, arrays, strict=True):
        name = f"{folder.name}{'-' if new_naming else '_'}{key}.nii.gz"
        finevox.write(Volume(array, scan.affine), folder / name)
    return folder
