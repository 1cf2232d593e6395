"""Prepared cases on disk: float16 images and uint8 classes, mapped into memory as needed."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from isal.isal_zlib import crc32
from torch import Tensor

from finevox.files import atomic_path
from finevox.geometry import Array
from finevox.preprocess.coding import IGNORED

_ANCHORS = 256
_FILES = ("images", "classes")


@dataclass(frozen=True)
class CachedCase:
    """
    Attributes:
        image: (X, Y, Z, channels).
        classes: (X, Y, Z).
        darkest: Each channel's lowest value, which fills what lies outside the scan.
        anchors: For each class present, flat positions of a sample of its voxels.
    """

    image: Tensor
    classes: Tensor
    darkest: Tensor
    anchors: Array
    class_voxels: Array


def write_cache(folder: Path, cases: Iterable[tuple[Tensor, Array]]) -> None:
    """Store pairs of an image (channels, X, Y, Z) and its classes. The index is written last."""
    shutil.rmtree(folder, ignore_errors=True)  # What a kill or damage has left of an earlier one.
    shapes, darkest, anchors, voxels, checksums = [], [], [], [], [0, 0]
    with (
        atomic_path(folder / "images") as images_path,
        atomic_path(folder / "classes") as classes_path,
        images_path.open("wb") as images_file,
        classes_path.open("wb") as classes_file,
    ):
        for image, classes in cases:
            stored = image.movedim(0, -1).half().contiguous()
            for index, (file, array) in enumerate(
                [(images_file, stored.numpy()), (classes_file, classes)]
            ):
                file.write(array.data)
                checksums[index] = crc32(array.data, checksums[index])
            shapes.append(stored.shape)
            darkest.append(image.amin(dim=(1, 2, 3)).numpy())
            anchors.append(_anchors(classes))
            voxels.append(np.bincount(classes.ravel(), minlength=IGNORED + 1))
    with atomic_path(folder / "index.npz") as index_path:
        np.savez(
            index_path,
            checksums=checksums,
            shapes=shapes,
            darkest=darkest,
            voxels=voxels,
            anchors=np.concatenate(anchors),
            anchor_rows=[len(each) for each in anchors],
        )


class Cache:
    """The cases move to a GPU if they take under a quarter of its memory, and else stay mapped."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        with np.load(folder / "index.npz") as index:
            shapes, voxels = index["shapes"], index["voxels"]
            darkest = torch.from_numpy(index["darkest"]).to(device)
            anchors = np.split(index["anchors"], np.cumsum(index["anchor_rows"])[:-1])
        images = torch.from_numpy(np.memmap(folder / "images", np.float16, mode="r+"))
        classes = torch.from_numpy(np.memmap(folder / "classes", np.uint8, mode="r+"))
        if (
            device.type == "cuda"
            and 4 * (images.nbytes + classes.nbytes) < torch.cuda.mem_get_info(device)[0]
        ):
            images, classes = images.to(device), classes.to(device)
        self.cases = [
            CachedCase(image.view(shape), own.view(shape[:3]), *rest)
            for shape, image, own, *rest in zip(
                shapes.tolist(),
                images.split(shapes.prod(axis=1).tolist()),
                classes.split(shapes[:, :3].prod(axis=1).tolist()),
                darkest,
                anchors,
                voxels,
                strict=True,
            )
        ]

    @staticmethod
    def is_intact(folder: Path) -> bool:
        try:
            with np.load(folder / "index.npz") as index:
                # Reading an array checks it against the archive's own checksum.
                expected = dict(index)["checksums"].tolist()
            found = [crc32(np.memmap(folder / name, mode="r").data) for name in _FILES]
        except Exception:  # NumPy and zipfile have many errors for damage; all mean the same.
            return False
        return found == expected


def _anchors(classes: Array) -> Array:
    flat = classes.ravel()
    positions = np.flatnonzero((flat != 0) & (flat != IGNORED))
    present = flat[positions]
    random = np.random.default_rng(0)
    rows = [random.choice(positions[present == own], _ANCHORS) for own in np.unique(present)]
    return np.array(rows, np.int32).reshape(-1, _ANCHORS)
