"""What a volume knows of itself, as one line of JSON for formats that have no fields for it."""

import json
from typing import Any

from pydantic import BaseModel

from finevox.records import parse_record
from finevox.targets import Target
from finevox.volume import Volume

KEY = "finevox"


class _Note(BaseModel, defer_build=True):
    modality: str | None
    channel_names: tuple[str, ...]
    label_names: dict[int, str]
    targets: dict[str, tuple[int, ...]]


def write_note(volume: Volume) -> str | None:
    """In ASCII, or None if there is nothing to say."""
    note = {
        "modality": volume.modality,
        "channel_names": volume.channel_names,
        "label_names": dict(volume.label_names),
        "targets": {target.name: target.values for target in volume.targets},
    }
    return json.dumps(note) if any(note.values()) else None


def read_note(text: str | None, name: object, channels: int) -> dict[str, Any]:
    """Keyword arguments for `Volume`."""
    if not text:
        return {}
    note = parse_record(text, _Note, f"{name}: its {KEY} note")
    # Other tools copy headers, so a note may be about another array.
    if note.channel_names and len(note.channel_names) != channels:
        return {}
    return dict(note) | {"targets": tuple(Target(*item) for item in note.targets.items())}
