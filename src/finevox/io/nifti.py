"""NIfTI-1 and NIfTI-2. nibabel handles the header; the voxels stream through `isal`."""

import logging
from collections.abc import Iterable
from contextlib import nullcontext
from io import BytesIO
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from finevox.errors import InputError
from finevox.geometry import Array, Grid
from finevox.io import note
from finevox.io.limits import check_shape
from finevox.io.options import ReadOptions
from finevox.io.tree import Node
from finevox.io.voxels import InflateError, gzipped, read_voxels, storable, write_voxels
from finevox.volume import Source, Volume

log = logging.getLogger(__name__)
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
_NOTE_PREFIX = f"{note.KEY} ".encode()
_FAULTS = (
    OSError,
    EOFError,
    ValueError,
    KeyError,
    InflateError,
    HeaderDataError,
    WrapStructError,
)


def read(node: Node, options: ReadOptions) -> Volume:
    path = node.path
    with node.open() as file:
        try:
            stream: Any = igzip.IGzipFile(fileobj=file) if _is_compressed(path) else file
            header = _read_header(stream)
            shape = header.get_data_shape()
            check_shape(path, shape)
            shape = (*(*shape, 1, 1)[:3], *(length for length in shape[3:] if length > 1))
            stream.seek(max(header.get_data_offset(), header.single_vox_offset))
            array = read_voxels(stream, shape, header.get_data_dtype())
            stream.read(1)  # Reaching the end checks the gzip checksum.
            slope, intercept = header.get_slope_inter()
            affine = _affine(header, shape[:3], path, options)
        except _FAULTS as error:
            raise InputError(
                f"{path}: is incomplete or no NIfTI file ({error}). Copy or download it again."
            ) from error
    if slope is not None and (slope, intercept) != (1, 0):
        array = np.multiply(array, slope, dtype=np.float32)
        array += np.float32(intercept)
    notes = [each.content for each in header.extensions if each.content.startswith(_NOTE_PREFIX)]
    text = notes[0].removeprefix(_NOTE_PREFIX).decode() if notes else None
    known = note.read_note(text, path, (*shape, 1)[3])
    return Volume(array, affine, source=Source(path, "nifti", header), **known)


def write(volume: Volume, path: Path, channels: Iterable[Array] | None = None) -> None:
    """With `channels`, if given, in place of the volume's own."""
    array = storable(volume.array)
    header = nib.Nifti1Header() if max(array.shape) < 1 << 15 else nib.Nifti2Header()
    header.set_data_dtype(array.dtype)
    header.set_data_shape(array.shape)
    header.set_xyzt_units("mm")
    header.set_qform(volume.affine, code="scanner")
    header.set_sform(volume.affine, code="scanner")
    original: Any = volume.source.header if volume.source else None
    if isinstance(original, nib.Nifti1Header) and np.array_equal(
        original.get_best_affine(), volume.affine
    ):
        # Viewers differ in which transform they follow, so a mask needs both of its scan's.
        if original["qform_code"] or original["sform_code"]:
            header.set_qform(*original.get_qform(coded=True))
            header.set_sform(*original.get_sform(coded=True))
    elif not np.allclose(header.get_qform(), volume.affine, atol=1e-3):
        header["qform_code"] = 0  # A qform cannot hold a shear.
    if text := note.write_note(volume):
        header.extensions.append(
            nib.nifti1.Nifti1Extension("comment", _NOTE_PREFIX + text.encode())
        )
    start = BytesIO()
    header.write_to(start)
    with (
        path.open("wb") as file,
        gzipped(file, array.nbytes) if _is_compressed(path) else nullcontext(file) as stream,
    ):
        stream.write(start.getvalue())
        for part in channels or [array]:
            write_voxels(stream, part)


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _read_header(stream: Any) -> Any:
    start = stream.read(nib.Nifti2Header.sizeof_hdr)
    stream.seek(0)
    for kind in (nib.Nifti2Header, nib.Nifti1Header):
        if kind.may_contain_header(start):
            return kind.from_fileobj(stream, check=False)
    raise ValueError("it has no NIfTI header")


def _affine(header: Any, shape: tuple[int, ...], path: Path, options: ReadOptions) -> Array:
    mm_per_unit = _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    if header["pixdim"][0] not in (-1, 1):
        header["pixdim"][0] = 1  # As the standard says to read it.
    header["pixdim"][1:4] = np.abs(header["pixdim"][1:4])
    (sform, sform_code), (qform, qform_code) = header.get_sform(True), header.get_qform(True)
    if not sform_code and not qform_code:
        return options.assumed_affine(path, header["pixdim"][1:4] * mm_per_unit)
    if sform_code and qform_code:
        by_sform, by_qform = Grid(shape, sform), Grid(shape, qform)
        if not by_sform.matches(by_qform):
            apart_mm = by_sform.offset_mm(by_qform) * mm_per_unit
            log.warning(
                "%s: its qform and sform are %.1f mm apart; following the sform.", path, apart_mm
            )
    affine = np.array(sform if sform_code else qform)
    affine[:3] *= mm_per_unit
    return affine
