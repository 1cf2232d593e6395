"""Distances between the surfaces of two masks, in millimetres and by MONAI's conventions."""

from concurrent.futures import ThreadPoolExecutor
from math import nan

import numpy as np
from scipy.spatial import cKDTree

from finevox.geometry import Array

_DISTANCES = ("hausdorff_mm", "hd95_mm", "mean_surface_distance_mm")


def surface_measures(
    predicted: Array, truth: Array, axes_mm: Array, *, tolerance_mm: float, diagonal_mm: float
) -> dict[str, float]:
    """Compare boolean masks, whose voxels step by the columns of `axes_mm`.

    Where just one mask is empty, every distance is `diagonal_mm`.
    """
    present = int(predicted.any()) + int(truth.any())
    if present < 2:
        distance, agreement = (diagonal_mm, 0.0) if present else (nan, nan)
        return dict.fromkeys(_DISTANCES, distance) | {"surface_dice": agreement}
    order = np.argsort(np.abs(truth.strides))[::-1]
    shape, axes_mm = np.take(truth.shape, order), axes_mm[:, order]

    def points_mm(flat: Array) -> Array:
        return np.einsum("ij,jn->ni", axes_mm, np.array(np.unravel_index(flat, shape), float))

    def distances_mm(start: Array, goal: Array) -> Array:
        tree = cKDTree(
            points_mm(np.flatnonzero(goal)), leafsize=32, balanced_tree=False, compact_nodes=False
        )
        apart, _ = tree.query(points_mm(np.flatnonzero(start > goal)))
        return np.append(apart, np.zeros(np.count_nonzero(start & goal)))

    with ThreadPoolExecutor(2) as pool:
        surfaces = list(pool.map(surface, (predicted.transpose(order), truth.transpose(order))))
        directed = list(pool.map(distances_mm, surfaces, surfaces[::-1]))
    both = np.concatenate(directed)
    distances = both.max(), max(np.percentile(each, 95) for each in directed), both.mean()
    # Headers round spacings, which must not push a one-voxel step past a one-voxel tolerance.
    agreement = float(np.mean(both <= tolerance_mm + 1e-4))
    return dict(zip(_DISTANCES, map(float, distances), strict=True)) | {"surface_dice": agreement}


def surface(mask: Array) -> Array:
    """The voxels of `mask` that share a face with the outside, or with the array's edge."""
    result = np.array(mask, order="C")
    enclosed = mask[:-2, 1:-1, 1:-1] & mask[2:, 1:-1, 1:-1]
    enclosed &= mask[1:-1, :-2, 1:-1]
    enclosed &= mask[1:-1, 2:, 1:-1]
    enclosed &= mask[1:-1, 1:-1, :-2]
    enclosed &= mask[1:-1, 1:-1, 2:]
    result[1:-1, 1:-1, 1:-1] &= ~enclosed
    return result
