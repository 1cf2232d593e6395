"""Between the pixels (rows, columns) of one slice and closed polygons of (column, row) points."""

from collections.abc import Iterable

import numpy as np

from finevox.geometry import Array, bounding_box


def fill(polygons: Iterable[Array], shape: tuple[int, ...]) -> Array:
    """The pixels whose centre lies inside an odd number of polygons, so that holes stay empty."""
    rows, columns = shape
    crossings = np.zeros((rows, columns + 1), np.uint8)
    for polygon in polygons:
        # Rounding settles a point on a pixel's centre the same way wherever it lies.
        start = polygon.round(3)
        stop = np.roll(start, -1, axis=0)
        first, last = np.ceil(np.sort([start[:, 1], stop[:, 1]], axis=0)).clip(0, rows).astype(int)
        edge = np.repeat(np.arange(len(start)), last - first)
        row = np.arange(len(edge)) - np.repeat(np.cumsum(last - first) - last, last - first)
        share = (row - start[edge, 1]) / (stop[edge, 1] - start[edge, 1])
        column = start[edge, 0] + share * (stop[edge, 0] - start[edge, 0])
        np.bitwise_xor.at(
            crossings, (row, np.ceil(column.round(6)).clip(0, columns).astype(int)), 1
        )
    if box := bounding_box(crossings):
        crossings[box] = np.bitwise_xor.accumulate(crossings[box], axis=1)
    return crossings[:, :-1].view(bool)


def trace(inside: Array) -> list[Array]:
    """Polygons that run halfway between inside and outside pixels; `fill` undoes them exactly."""
    from contourpy import contour_generator

    if not (box := bounding_box(inside)):
        return []
    framed = np.pad(inside[box], 1)
    polygons = []
    for line in contour_generator(z=framed.astype(float)).lines(0.5):
        points = np.asarray(line)[:-1] + np.array([box[1].start - 1, box[0].start - 1])
        before, after = points - np.roll(points, 1, axis=0), np.roll(points, -1, axis=0) - points
        polygons.append(points[(before != after).any(axis=1)])
    return polygons
