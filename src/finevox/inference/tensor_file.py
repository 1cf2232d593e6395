"""Safetensors with a record as JSON and a checksum: the form of models and checkpoints."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from finevox.errors import InputError
from finevox.files import atomic_path
from finevox.geometry import Array


def write_tensors(path: Path, tensors: Mapping[str, Array], record: BaseModel) -> None:
    packed = {name: array.copy(order="C") for name, array in tensors.items()}
    metadata = {"finevox": record.model_dump_json(), "sha256": tensors_digest(packed)}
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write(save(packed, metadata))
        # Hours of training must outlast a power cut.
        file.flush()
        os.fsync(file.fileno())


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Array], str]:
    """The tensors and the JSON that `write_tensors` stored."""
    try:
        with safe_open(path, "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            text, tensors = metadata["finevox"], {name: file.get_tensor(name) for name in names}
    except (SafetensorError, OSError, KeyError, TypeError) as error:
        cause = "it has no finevox metadata" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: is damaged, or is no finevox {kind} ({cause}).") from error
    if "sha256" in metadata and metadata["sha256"] != tensors_digest(tensors):
        raise InputError(f"{path}: is damaged (its numbers do not match their checksum).")
    return tensors, text


def tensors_digest(tensors: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()
