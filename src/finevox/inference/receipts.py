"""What each mask in a cohort's folder was made from, so that a rerun can keep it."""

import hashlib
import logging
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from finevox import io
from finevox.errors import InputError
from finevox.files import write_text
from finevox.io.names import ending, natural_key
from finevox.io.tree import Node
from finevox.metrics.scores import csv_text
from finevox.records import read_record

log = logging.getLogger(__name__)
FOLDER, VOLUMES_NAME = ".finevox", "volumes.csv"


class _Receipt(BaseModel):
    case: str
    key: str | None
    mask_digest: str | None
    has_probabilities: bool
    volumes_ml: dict[str, float]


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


def issue(
    mask: Path, case: str, key: str | None, volumes_ml: dict[str, float], probabilities: Path | None
) -> None:
    receipt = _Receipt(
        case=case,
        key=key,
        mask_digest=content_digest([mask]),
        has_probabilities=bool(probabilities),
        volumes_ml=volumes_ml,
    )
    write_text(path_of(mask), receipt.model_dump_json())


def withdraw(mask: Path) -> None:
    """Before a mask is replaced, so that a kill cannot leave it with another's receipt."""
    with suppress(OSError):  # Writing the mask will name the fault.
        path_of(mask).unlink()


def earlier_volumes(mask: Path, key: str, probabilities: Path | None) -> dict[str, float] | None:
    """The volumes of `mask`, if the job with this key has made it already."""
    try:
        receipt = read_record(path_of(mask), _Receipt)
        lacks_some = probabilities and not (receipt.has_probabilities and probabilities.exists())
        if receipt.key != key or lacks_some:
            return None
        if receipt.mask_digest == content_digest([mask]):
            return receipt.volumes_ml
        volumes_ml = io.read(mask).as_mask().volumes_ml()
    except InputError:
        return None
    log.warning("%s: was edited since it was made, and is kept. Delete it to redo it.", mask)
    issue(mask, receipt.case, key, volumes_ml, probabilities)
    return volumes_ml


def write_volumes(folder: Path) -> None:
    """A row for each mask in `folder`, those of earlier commands too."""
    found = []
    for path in sorted((folder / FOLDER).glob("[!.]*.json"), key=lambda p: natural_key(p.name)):
        with suppress(InputError):
            if (folder / path.stem).exists():
                found.append((path.stem, read_record(path, _Receipt)))
    names = [f"{name}_ml" for _, receipt in found for name in receipt.volumes_ml]
    rows: list[dict[str, object]] = [
        {"case": receipt.case, "mask": mask}
        | dict.fromkeys(names)
        | {f"{name}_ml": round(ml, 3) for name, ml in receipt.volumes_ml.items()}
        for mask, receipt in found
    ]
    if rows:
        write_text(folder / VOLUMES_NAME, csv_text(rows))


def path_of(mask: Path) -> Path:
    return mask.parent / FOLDER / f"{mask.name}.json"
