"""Paths and text, and writing files so that a crash leaves the old one or the whole new one."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from finevox.errors import InputError, OutputError

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """A user's path. Python would take `~` for a folder of that name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises for `~unknown`)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to, which replaces `path` once the block succeeds."""
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(path)
    except OSError as error:
        raise OutputError(f"{path}: cannot be written ({error.strerror or error}).") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_partials(paths: Iterable[Path]) -> None:
    """Remove what a killed process left half written on its way to any of `paths`."""
    wanted = set(paths)
    for folder in {path.parent for path in wanted}:
        for partial in folder.glob(".partial-????????-*"):
            if folder / partial.name.split("-", 2)[2] in wanted:
                with suppress(OSError):
                    partial.unlink()


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text. Save it again as UTF-8.") from error


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as partial:
        partial.write_bytes(text.encode())


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise if any output is one of the inputs, through a link or another spelling too."""
    taken = {_identity(path) for path in inputs if path.exists()}
    for output in outputs:
        if output.exists() and _identity(output) in taken:
            raise OutputError(f"{output}: is an input and would be overwritten. Write elsewhere.")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
