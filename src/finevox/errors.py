"""The errors that finevox raises on purpose. Each message is fit to show to a user."""

from collections.abc import Iterable
from difflib import get_close_matches


class FinevoxError(Exception):
    """Root of every error that names a cause which the user can act on."""


class InputError(FinevoxError):
    """A file, dataset or option cannot be used as it is."""


class OutputError(FinevoxError):
    """A result cannot be written where it was asked for."""


class TrainingError(FinevoxError):
    """Training cannot start or go on."""


def listed(items: Iterable[object], most: int = 8) -> str:
    """The first few, for a message."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if texts[most:] else "")


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a mistyped name, with the nearest match as a hint."""
    choices = list(known)
    nearest = get_close_matches(name, choices, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return InputError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(choices)}.")


def exhausted_memory(error: Exception) -> str | None:
    """The device, if the error says that its memory ran out. torch has several ways to."""
    if isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error):
        return "CPU"
    is_full = type(error).__name__ == "OutOfMemoryError" or "out of memory" in str(error)
    return "GPU" if is_full else None
