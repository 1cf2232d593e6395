"""The model file: safetensors, with a `ModelInfo` as JSON under the metadata key "finevox"."""

import hashlib
import os
from pathlib import Path

import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from finevox.errors import InputError
from finevox.files import atomic_path
from finevox.inference.info import FORMAT_VERSION, ModelInfo
from finevox.records import parse_record


class _Versioned(BaseModel):
    format_version: int


def write_tensors(path: Path, tensors: dict[str, Tensor], record: BaseModel) -> None:
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"finevox": record.model_dump_json(), "sha256": tensors_digest(packed)}
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write(save(packed, metadata))
        # Hours of training must outlast a power cut.
        file.flush()
        os.fsync(file.fileno())


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], str]:
    """The tensors and the JSON that `write_tensors` stored."""
    try:
        with safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            text, tensors = metadata["finevox"], {n: file.get_tensor(n).clone() for n in names}
    except (SafetensorError, OSError, KeyError) as error:
        cause = "it has no finevox metadata" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: is damaged, or is no finevox {kind} ({cause}).") from error
    if "sha256" in metadata and metadata["sha256"] != tensors_digest(tensors):
        raise InputError(f"{path}: is damaged (its numbers do not match their checksum).")
    return tensors, text


def tensors_digest(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def read_model_file(path: Path) -> tuple[dict[str, Tensor], ModelInfo]:
    tensors, text = read_tensors(path, "model")
    version = parse_record(text, _Versioned, str(path)).format_version
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path}: has format version {version}, and this finevox reads up to "
            f"{FORMAT_VERSION}. Upgrade finevox."
        )
    return tensors, parse_record(text, ModelInfo, str(path))
