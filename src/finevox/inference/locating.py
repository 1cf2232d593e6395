"""Finding the model file that a user means: a file, a run's folder, or a built-in model."""

import os
from difflib import get_close_matches
from pathlib import Path

from finevox.errors import InputError
from finevox.files import PathLike, as_path
from finevox.targets import name_key

MODEL_NAME = "model.safetensors"
BUILT_IN = ("liver", "brain-tumour")
_PREFIX = "finevox:"


def model_path(model: PathLike) -> Path:
    path = as_path(model)
    file = path / MODEL_NAME if path.is_dir() else path
    if name := _built_in_name(model):
        if not (file.is_file() or (path / "run.json").is_file()):
            return Path(__file__).parents[1] / "models" / name / MODEL_NAME
        if isinstance(model, str):
            raise InputError(
                f"{model}: is both a built-in model and one of your own. Write ./{model} for "
                f"yours, or {_PREFIX}{name}."
            )
    if not file.is_file():
        hint = "".join(f" Did you mean '{n}'?" for n in get_close_matches(str(model), BUILT_IN, 1))
        raise InputError(
            f"{file}: no such model.{hint} Expected a model file, a finished run's folder, "
            f"{' or '.join(BUILT_IN)}."
        )
    return file


def is_model(path: PathLike) -> bool:
    """Whether a path that could be anything stands for a model."""
    own = as_path(path)
    is_file_or_run = own.suffix == ".safetensors" or (own / "run.json").is_file()
    return is_file_or_run or (bool(_built_in_name(path)) and not own.exists())


def _built_in_name(model: PathLike) -> str | None:
    text = os.fspath(model).removeprefix(_PREFIX)
    return next((n for n in BUILT_IN if name_key(n) == name_key(text) and "." not in text), None)
