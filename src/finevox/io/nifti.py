"""NIfTI-1 and NIfTI-2."""

import json
import logging
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from finevox.errors import InputError
from finevox.geometry import Array, Grid
from finevox.targets import Target
from finevox.volume import Source, Volume

ENDINGS = (".nii.gz", ".nii")
_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
_NOTE_PREFIX = b'{"finevox":'

log = logging.getLogger(__name__)


def read(path: Path) -> Volume:
    try:
        content = path.read_bytes()
        if path.name.lower().endswith(".gz"):
            content = igzip.decompress(content)
        is_version_2 = nib.Nifti2Header.may_contain_header(content)
        image = (nib.Nifti2Image if is_version_2 else nib.Nifti1Image).from_bytes(content)
        array = _voxels(image.dataobj)
    except (OSError, EOFError, ValueError, isal_zlib.error, HeaderDataError, WrapStructError) as e:
        raise InputError(
            f"{path}: is incomplete or no NIfTI file ({e}). Copy or download it again."
        ) from e
    while array.ndim > 3 and 1 in array.shape[3:]:
        array = array.squeeze(array.shape.index(1, 3))
    source = Source(path, "nifti", image.header)
    return Volume(array, _affine(image.header, path), source=source, **_read_note(image.header))


def write(volume: Volume, path: Path) -> None:
    array = volume.array.view(np.uint8) if volume.array.dtype == bool else volume.array
    image = nib.Nifti1Image(array, None, dtype=array.dtype)
    image.header.set_xyzt_units("mm")
    image.set_qform(volume.affine, code="scanner")
    image.set_sform(volume.affine, code="scanner")
    original: Any = volume.source.header if volume.source else None
    if isinstance(original, nib.Nifti1Header) and np.allclose(
        original.get_best_affine(), volume.affine
    ):
        # Viewers differ in which transform they follow, so a mask needs both of its scan's.
        image.set_qform(*original.get_qform(coded=True))
        image.set_sform(*original.get_sform(coded=True))
    if volume.modality or volume.channel_names or volume.targets:
        image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", _note(volume)))
    content = image.to_bytes()
    if path.name.lower().endswith(".gz"):
        content = igzip.compress(content, compresslevel=1, mtime=0)
    path.write_bytes(content)


def _voxels(proxy: Any) -> Array:
    array = proxy.get_unscaled()
    if (proxy.slope, proxy.inter) == (1, 0):
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    scaled = np.multiply(array, proxy.slope, dtype=np.float32)
    scaled += np.float32(proxy.inter)
    return scaled


def _affine(header: Any, path: Path) -> Array:
    (sform, sform_code), (qform, qform_code) = header.get_sform(True), header.get_qform(True)
    if not sform_code and not qform_code:
        raise InputError(
            f"{path}: states no orientation (qform_code and sform_code are 0), so left and right "
            "are unknown. Export it again with its orientation."
        )
    shape = (*header.get_data_shape(), 1, 1)[:3]
    if sform_code and qform_code and not Grid(shape, sform).matches(Grid(shape, qform)):
        log.warning("%s: its qform and sform differ; following the sform.", path)
    affine = np.array(sform if sform_code else qform)
    affine[:3] *= _MM_PER_UNIT.get(header.get_xyzt_units()[0], 1.0)
    return affine


def _note(volume: Volume) -> bytes:
    """NIfTI has no field for names, so they travel as JSON in a comment extension."""
    note = {
        "modality": volume.modality,
        "channel_names": volume.channel_names,
        "label_names": dict(volume.label_names),
        "targets": {target.name: target.values for target in volume.targets},
    }
    return json.dumps({"finevox": note}).encode()


def _read_note(header: Any) -> dict[str, Any]:
    for extension in header.extensions:
        if extension.content.startswith(_NOTE_PREFIX):
            note = json.loads(extension.content)["finevox"]
            return {
                "modality": note["modality"],
                "channel_names": tuple(note["channel_names"]),
                "label_names": {int(value): name for value, name in note["label_names"].items()},
                "targets": tuple(Target(*item) for item in note["targets"].items()),
            }
    return {}
