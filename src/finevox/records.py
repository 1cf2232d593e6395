"""Validated records, and reading them from JSON with errors that name the wrong field."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from finevox.errors import InputError
from finevox.files import read_text

T = TypeVar("T")
R = TypeVar("R", bound=BaseModel)


class Record(BaseModel):
    """Frozen, and refuses fields that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def parse_record(text: str, kind: type[T], name: str) -> T:
    try:
        return TypeAdapter(kind).validate_json(text)
    except ValidationError as error:
        raise InputError(f"{name}: {_described(error)}.") from error
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def validated(kind: type[R], values: Mapping[str, object], name: object = "") -> R:
    """A record of what a user gave. An unknown key gets a hint."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise InputError(f"{name}{': ' * bool(name)}{_described(error, kind)}.") from error


def read_record(path: Path, kind: type[T]) -> T:
    return parse_record(read_text(path), kind, str(path))


def _described(error: ValidationError, kind: type[BaseModel] | None = None) -> str:
    """The first few faults."""
    faults = []
    for fault in error.errors()[:3]:
        place = ".".join(map(str, fault["loc"]))
        if kind and fault["type"] == "extra_forbidden":
            keys = {key.rpartition(".")[2]: key for key in _keys(kind)}
            nearest = get_close_matches(str(fault["loc"][-1]).lower(), keys, n=1)
            hint = f" (did you mean '{keys[nearest[0]]}'?)" if nearest else ""
            faults.append(f"unknown key '{place}'{hint}")
        else:
            faults.append(f"{place}: {fault['msg']}" if place else fault["msg"])
    return "; ".join(faults)


def _keys(kind: type[BaseModel]) -> Iterator[str]:
    for name, field in kind.model_fields.items():
        yield name
        if isinstance(field.default, BaseModel):
            yield from (f"{name}.{key}" for key in _keys(type(field.default)))
