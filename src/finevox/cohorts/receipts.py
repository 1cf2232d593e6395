"""What each mask in a cohort's folder was made from, so that a rerun can keep it."""

import hashlib
import logging
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from finevox import io
from finevox.datasets.masks import probabilities_path, receipt_path
from finevox.errors import InputError
from finevox.files import write_text
from finevox.io.names import ending, natural_key
from finevox.io.tree import Node
from finevox.records import read_record
from finevox.spreadsheets import csv_text

log = logging.getLogger(__name__)
VOLUMES_NAME = "volumes.csv"


class _Receipt(BaseModel):
    """
    Attributes:
        key: That of the job which made the mask, or None if no job may keep it.
        mask_digest: Of the mask as it was made, or None while it is being replaced.
        volumes_ml: Empty once the mask is out of date.
    """

    case: str = ""
    key: str | None = None
    mask_digest: str | None = None
    has_probabilities: bool = False
    volumes_ml: dict[str, float] = {}


def content_digest(paths: Iterable[Path]) -> str | None:
    """Of all files at `paths`. None if one is missing, or keeps its voxels elsewhere."""
    digest = hashlib.sha256()
    for path in paths:
        if not (node := Node.find(path)):
            return None
        for file in [node] if node.is_zip else node.files():
            if ending(file.path) in (".mhd", ".nhdr"):
                return None
            with file.open() as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())  # type: ignore[call-overload]
            # Names decide which channel a file in a folder is.
            digest.update(ascii(file.path.relative_to(path).parts).encode())
    return digest.hexdigest()


def kept_volumes(mask: Path, key: str | None, with_probabilities: bool) -> dict[str, float] | None:
    """The volumes of `mask` if it need not be made again. Raises if it must not be replaced."""
    receipt = _read(mask)
    if not mask.exists() or (receipt and not receipt.mask_digest):
        return None
    has_all = not with_probabilities or probabilities_path(mask).exists()
    is_current = bool(key and receipt and receipt.key == key) and has_all
    if receipt and receipt.mask_digest == content_digest([mask]):
        if is_current:
            return receipt.volumes_ml
        _write(mask, receipt.model_copy(update={"key": None, "volumes_ml": {}}))
        return None
    try:
        # An RTSTRUCT cannot be read without its scan, so DICOM never counts as damaged.
        found = io.read(mask) if io.is_volume_file(mask) else None
    except InputError:
        return None
    if not (receipt and is_current and found):
        cause = "was edited since it was made" if receipt else "was not made by this command"
        raise InputError(f"{mask}: {cause}, so it is not replaced. Move it, or write elsewhere.")
    log.warning("%s: was edited since it was made, and is kept. Delete it to redo it.", mask)
    volumes_ml = found.as_mask().volumes_ml()
    _write(mask, receipt.model_copy(update={"volumes_ml": volumes_ml}))
    return volumes_ml


def withdraw(mask: Path) -> None:
    """Just before a mask is replaced, so that a kill cannot leave it with another's receipt."""
    if (receipt := _read(mask)) and receipt.has_probabilities:
        with suppress(OSError):  # Writing the mask will name the fault.
            probabilities_path(mask).unlink()
    _write(mask, _Receipt())


def issue(
    mask: Path, case: str, key: str | None, volumes_ml: dict[str, float], has_probabilities: bool
) -> None:
    receipt = _Receipt(
        case=case,
        key=key,
        mask_digest=content_digest([mask]),
        has_probabilities=has_probabilities,
        volumes_ml=volumes_ml,
    )
    _write(mask, receipt)


def write_volumes(folder: Path) -> None:
    """A row for each mask in `folder`, those of earlier commands too."""
    masks = sorted(folder.glob("*"), key=lambda path: natural_key(path.name))
    found = [(mask.name, own) for mask in masks if (own := _read(mask)) and own.volumes_ml]
    names = [f"{name}_ml" for _, receipt in found for name in receipt.volumes_ml]
    rows: list[dict[str, object]] = [
        {"case": receipt.case, "mask": mask}
        | dict.fromkeys(names)
        | {f"{name}_ml": round(ml, 3) for name, ml in receipt.volumes_ml.items()}
        for mask, receipt in found
    ]
    if rows:
        write_text(folder / VOLUMES_NAME, csv_text(rows))


def _read(mask: Path) -> _Receipt | None:
    try:
        return read_record(receipt_path(mask), _Receipt)
    except InputError:
        return None


def _write(mask: Path, receipt: _Receipt) -> None:
    write_text(receipt_path(mask), receipt.model_dump_json())
