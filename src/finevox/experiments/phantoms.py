"""Synthetic CT-like scans of an abdomen. They are drawn from ellipsoids, and show no patient."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from finevox.volume import Volume

# Name, centre and radii in RAS millimetres, and HU. Later organs push earlier ones aside.
_ORGANS = (
    ("liver", (55, 15, 20), (65, 58, 50), 105),
    ("spleen", (-85, -22, 25), (24, 36, 34), 118),
    ("right kidney", (55, -42, -32), (21, 22, 36), 165),
    ("left kidney", (-52, -42, -24), (21, 22, 36), 165),
    ("aorta", (-12, -14, 0), (12, 12, 400), 200),
)
LABEL_NAMES = {value: organ[0] for value, organ in enumerate(_ORGANS, start=1)}


def phantom(
    seed: int, *, spacing_mm: tuple[float, float, float] = (4, 4, 5)
) -> tuple[Volume, Volume]:
    """A scan and its mask. Anatomy, contrast and noise all follow from `seed`."""
    random = np.random.default_rng(seed)
    shape = np.round(np.divide((320, 256, 200), spacing_mm)).astype(int)
    affine = np.diag([*spacing_mm, 1.0])
    affine[:3, 3] = -(shape - 1) / 2 * spacing_mm
    points = np.indices(tuple(shape)).transpose(1, 2, 3, 0) * spacing_mm + affine[:3, 3]
    for axis in range(3):
        points[..., axis] += ndimage.zoom(
            random.normal(0, 4, (4, 4, 3)), shape / (4, 4, 3), order=1
        )
    points = (points + random.normal(0, 4, 3)) * random.uniform(0.92, 1.08)

    def ellipsoid(centre: tuple[float, ...], radii: tuple[float, ...], spread: float) -> np.ndarray:
        turn = Rotation.from_rotvec(random.normal(0, spread, 3), degrees=True).as_matrix()
        scaled = turn / (radii * random.normal(1, spread / 50, 3))
        return np.square((points - centre - random.normal(0, spread, 3)) @ scaled).sum(axis=3) < 1

    scan, labels = np.full(shape, -1000.0), np.zeros(shape, np.uint8)
    scan[ellipsoid((0, 0, 0), (146, 112, 2000), 0)] = -95  # fat
    scan[ellipsoid((0, 0, 0), (130, 96, 2000), 0)] = 40
    for _ in range(5):  # Loops of bowel are there to be mistaken for organs.
        centre = tuple(random.uniform((-80, 15, -80), (20, 60, 40)))
        scan[ellipsoid(centre, (15, 15, 22), 5)] = random.choice([-700, 20, 110, 160])
    for value, (_, centre, radii, hu) in enumerate(_ORGANS, start=1):
        inside = ellipsoid(centre, radii, 4)
        scan[inside], labels[inside] = hu + random.normal(0, 10), value
    spine = ellipsoid((0, -55, 0), (19, 19, 2000), 0)
    scan[spine], labels[spine] = 550, 0
    noisy = ndimage.gaussian_filter(scan, 0.5) + random.normal(0, 14, shape)
    return (
        Volume(noisy.astype(np.int16), affine, modality="CT"),
        Volume(labels, affine, label_names=LABEL_NAMES),
    )
