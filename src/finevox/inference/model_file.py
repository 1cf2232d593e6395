"""The model file: safetensors, with a `ModelInfo` as JSON under the metadata key "finevox"."""

from pathlib import Path

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from finevox.errors import InputError
from finevox.files import atomic_path
from finevox.inference.info import FORMAT_VERSION, ModelInfo
from finevox.records import parse_record

MODEL_NAME = "model.safetensors"


class _Versioned(BaseModel):
    format_version: int


def write_tensors(path: Path, tensors: dict[str, Tensor], record: BaseModel) -> None:
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic_path(path) as partial:
        partial.write_bytes(save(packed, {"finevox": record.model_dump_json()}))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], str]:
    """The tensors and the JSON that `write_tensors` stored."""
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {})["finevox"]
            names = file.keys()
            return {name: file.get_tensor(name).clone() for name in names}, text
    except (SafetensorError, OSError, KeyError) as error:
        cause = "it has no finevox metadata" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: is damaged, or is no finevox {kind} ({cause}).") from error


def model_path(path: Path) -> Path:
    """The model file that a file or a run folder stands for."""
    file = path / MODEL_NAME if path.is_dir() else path
    if not file.is_file():
        raise InputError(
            f"{file}: no such model. Expected a model file or a finished run's folder."
        )
    return file


def read_model_file(path: Path) -> tuple[dict[str, Tensor], ModelInfo]:
    tensors, text = read_tensors(path, "model")
    version = parse_record(text, _Versioned, str(path)).format_version
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path}: has format version {version}, and this finevox reads up to "
            f"{FORMAT_VERSION}. Upgrade finevox."
        )
    return tensors, parse_record(text, ModelInfo, str(path))
