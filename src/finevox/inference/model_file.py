"""A model as its file holds it. It can be read, checked and sent on without torch."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from finevox.errors import InputError
from finevox.files import PathLike
from finevox.geometry import Array
from finevox.inference.info import FORMAT_VERSION, ModelInfo
from finevox.inference.locating import model_path
from finevox.inference.tensor_file import read_tensors, tensors_digest, write_tensors
from finevox.records import parse_record

log = logging.getLogger(__name__)


class _Versioned(BaseModel):
    format_version: int


@dataclass(frozen=True, eq=False)
class ModelFile:
    info: ModelInfo
    weights: dict[str, Array]
    name: str = "The model"

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        weights, text = read_tensors(path, "model")
        version = parse_record(text, _Versioned, str(path)).format_version
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path}: has format version {version}, and this finevox reads up to "
                f"{FORMAT_VERSION}. Upgrade finevox."
            )
        return cls(parse_record(text, ModelInfo, str(path)), weights, str(path))

    @classmethod
    def named(cls, model: PathLike) -> "ModelFile":
        """The model that a user asks to use: a file, a run's folder or a built-in one."""
        file = cls.read(model_path(model))
        if file.info.provenance.interrupted:
            log.warning(
                "%s: its training was interrupted. Repeat the command to finish it.", file.name
            )
        return file

    def write(self, path: Path) -> None:
        info = self.info.model_copy(update={"format_version": FORMAT_VERSION})
        write_tensors(path, self.weights, info)

    @property
    def digest(self) -> str:
        """Equal for models that give the same masks."""
        described = self.info.model_dump_json(exclude={"card", "format_version", "provenance"})
        return hashlib.sha256((described + tensors_digest(self.weights)).encode()).hexdigest()
