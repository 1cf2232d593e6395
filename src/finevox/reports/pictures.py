"""Key slices as one picture: axial, coronal and sagittal, with the patient's right on the left."""

from collections.abc import Iterator
from io import BytesIO
from math import ceil, prod
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from finevox.geometry import Array, Box, bounding_box
from finevox.labels import holds
from finevox.reports.scene import Scene
from finevox.volume import Colour, Volume

# The axis across each panel, and the letters on its left and right.
_PANELS = ((2, "RL"), (1, "RL"), (0, "AP"))
Side = Literal["mask", "truth", "both"]
_FILL, _WHITE = 0.22, (255, 255, 255)


def figure(scene: Scene, height: int = 640) -> bytes:
    """A PNG with a legend. A truth gets a row of its own."""
    # Drawn at twice the size, so that outlines come out smooth.
    sides: list[Side] = ["mask", "truth"] if scene.truth else ["mask"]
    rows = [key_slices(scene, 2 * height, side) for side in sides]
    for row, side in zip(rows, sides, strict=True) if scene.truth else ():
        font = ImageFont.load_default(height // 10)
        ImageDraw.Draw(row).text((height // 20, height // 20), side.title(), _WHITE, font)
    picture = _with_legend(
        Image.fromarray(np.vstack([np.asarray(row) for row in rows])), scene, max(height // 12, 20)
    )
    return _encoded(picture.reduce(2), "PNG", compress_level=3)


def thumbnail(scene: Scene) -> bytes:
    """A WebP of some 15 kB."""
    return _encoded(key_slices(scene, 176, "both"), "WEBP", quality=74, method=2)


def preview(volume: Volume) -> bytes:
    """A PNG of a scan, or of a mask."""
    # A phantom has few values too, but its air is negative.
    is_mask = volume.looks_like_mask and volume.array.min() >= 0
    scene = Scene.of(None, volume.as_mask()) if is_mask else Scene.of_scan(volume)
    return figure(scene, 280)


def key_point(scene: Scene) -> tuple[int, ...]:
    """Along each axis, the slice that shows most of the errors or, without a truth, of the mask."""
    box = scene.labelled
    if box is None:
        return tuple((part.start + part.stop) // 2 for part in scene.view)
    step = ceil((prod(part.stop - part.start for part in box) / 2e5) ** (1 / 3))
    box = tuple(slice(part.start, part.stop, step) for part in box)
    ours, theirs = scene.classes(box), scene.classes(box, true=True)
    either = np.maximum(ours, theirs)
    # Small structures count for more than their voxels, or a large one would hide them.
    weights = np.maximum(np.bincount(either.ravel()), 1) ** -0.7
    weights[0] = 0
    interest = weights[either] * (np.where(ours == theirs, 0.2, 1) if scene.truth else 1)
    return tuple(
        part.start + step * int(np.moveaxis(interest, axis, 0).sum(axis=(1, 2)).argmax())
        for axis, part in enumerate(box)
    )


def key_slices(scene: Scene, height: int, side: Side) -> Image.Image:
    """Structures are filled and outlined in colour. With "both", the truth is a white outline."""
    point, spacing_mm = key_point(scene), scene.grid.spacing_mm
    view = _view(scene)
    extent_mm = [(part.stop - part.start) * mm for part, mm in zip(view, spacing_mm, strict=True)]
    scale = height / max(*extent_mm[1:], extent_mm[0] / 2)
    pixels = [max(round(mm * scale), 1) for mm in extent_mm]
    gap, size = height // 40, max(height // 22, 11)
    picture = Image.new("RGB", (2 * pixels[0] + pixels[1] + 6 * gap, height + 2 * gap))
    draw, font, left = ImageDraw.Draw(picture), ImageFont.load_default(size), gap
    for axis, letters in _PANELS:
        width, own_height = (length for other, length in enumerate(pixels) if other != axis)
        place = (*view[:axis], slice(point[axis], point[axis] + 1), *view[axis + 1 :])
        panel = _panel(
            scene, side, place, axis, (width, own_height), line=max(round(height / 240), 1)
        )
        picture.paste(panel, (left, gap + (height - own_height) // 2))
        for letter, x, anchor in zip(letters, (left, left + width), ("lm", "rm"), strict=True):
            style = {"stroke_width": size // 11, "stroke_fill": "black"}
            draw.text((x, picture.height / 2), letter, _WHITE, font, anchor, **style)  # type: ignore[arg-type]
        left += width + 2 * gap
    return picture


def _view(scene: Scene) -> Box:
    """The body, but of a long one only the part around the labels."""
    x, y, z = scene.view
    if labelled := scene.labelled:
        _, y_mm, z_mm = scene.grid.spacing_mm
        own = labelled[2].stop - labelled[2].start
        length = min(round(max((y.stop - y.start) * y_mm / z_mm, 1.15 * own)), z.stop - z.start)
        start = int(np.clip(labelled[2].start - (length - own) // 2, z.start, z.stop - length))
        z = slice(start, start + length)
    return x, y, z


def _panel(
    scene: Scene, side: Side, place: Box, axis: int, size: tuple[int, int], line: int
) -> Image.Image:
    def flat(array: Array) -> Array:
        return array[place].squeeze(axis)[::-1, ::-1].T

    def grown(values: Array, method: Image.Resampling = Image.Resampling.BILINEAR) -> Array:
        return np.asarray(
            Image.fromarray(values.astype(np.float32, order="C")).resize(size, method)
        )

    colours = np.full((*size[::-1], 3), 0 if scene.scan else 24, np.float32)
    if scene.scan:
        low, high = scene.windows[0]
        grey = (np.nan_to_num(flat(scene.scan.channel_arrays[0])) - np.float32(low)) / (high - low)
        colours += 255 * grown(grey.clip(0, 1), Image.Resampling.BICUBIC)[..., None]
    plain, outlines = colours.copy(), list[tuple[Box, Array, Colour]]()

    def region(labels: Volume, values: frozenset[int]) -> Iterator[tuple[Box, Array]]:
        """Where these labels lie in the panel, if anywhere."""
        own = holds(flat(labels.array), values)
        if own.any() and (box := bounding_box(inside := grown(own) > 0.5)):
            yield box, inside[box]

    filled = scene.truth if side == "truth" else scene.mask
    for _, structure in scene.outermost_first:
        if side == "both" and scene.truth:
            outlines[:0] = [(*found, _WHITE) for found in region(scene.truth, structure.truth)]
        values = structure.truth if side == "truth" else structure.predicted
        for box, inside in region(filled, values) if filled else ():
            tinted = (1 - _FILL) * plain[box] + _FILL * np.array(structure.colour, np.float32)
            np.copyto(colours[box], tinted, where=inside[..., None])
            outlines.append((box, inside, structure.colour))
    for box, inside, colour in outlines:
        colours[box][_outline(inside, line)] = colour
    return Image.fromarray(colours.clip(0, 255).astype(np.uint8))


def _outline(inside: Array, width: int) -> Array:
    core = inside
    for _ in range(width):
        wide = np.pad(core, 1)
        core = core & wide[:-2, 1:-1] & wide[2:, 1:-1] & wide[1:-1, :-2] & wide[1:-1, 2:]
    return inside & ~core


def _with_legend(picture: Image.Image, scene: Scene, size: int) -> Image.Image:
    font, places, x, y = ImageFont.load_default(size), [], size, 0
    entries = [(" ".join(each.name.split())[:40], each.colour) for each in scene.structures]
    for name, colour in entries:
        width = round(font.getlength(name)) + 3 * size
        if x > size and x + width > picture.width:
            x, y = size, y + 3 * size // 2
        places.append((x, picture.height + y + size, name, colour))
        x += width
    result = Image.new("RGB", (picture.width, picture.height + (y + 2 * size) * bool(places)))
    result.paste(picture)
    draw = ImageDraw.Draw(result)
    for x, y, name, colour in places:
        draw.line((x, y, x + size, y), colour, size // 5)
        draw.text((x + 1.4 * size, y), name, _WHITE, font, "lm")
    return result


def _encoded(picture: Image.Image, format: str, **options: int) -> bytes:
    stream = BytesIO()
    picture.save(stream, format, **options)
    return stream.getvalue()
