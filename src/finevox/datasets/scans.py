"""Turning the paths that a user gives to `predict` into cases."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from finevox import io
from finevox.datasets.case import Case
from finevox.datasets.channels import channel_key, split_channel
from finevox.errors import InputError

_LABEL_KEYS = {"seg"}


def find_scans(paths: Iterable[Path], channel_names: Sequence[str]) -> list[Case]:
    """The cases in files, case folders and folders of either, for a model with these channels."""
    files: dict[Path, None] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder.")
        found = _files_below(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: holds no scans.")
        files.update(dict.fromkeys(found))
    cases = _group(files, tuple(channel_names))
    seen: dict[str, Case] = {}
    for case in cases:
        if seen.setdefault(case.name.casefold(), case) is not case:
            raise InputError(
                f"{seen[case.name.casefold()].images[0]} and {case.images[0]} are both named "
                f"{case.name}, so one result would replace the other. Give them separately."
            )
    return cases


def _files_below(folder: Path) -> list[Path]:
    files = (path for pattern in ("*", "*/*") for path in sorted(folder.glob(pattern)))
    return [
        path
        for path in files
        if io.is_volume_file(path) and split_channel(path)[1] not in _LABEL_KEYS
    ]


def _group(files: Iterable[Path], channel_names: tuple[str, ...]) -> list[Case]:
    """Files whose names end in a channel's name or number form one case; others are one each."""
    index_of = {f"{index:04}": index for index in range(len(channel_names))}
    if len(channel_names) > 1:
        index_of |= {channel_key(name): index for index, name in enumerate(channel_names)}
    groups: dict[tuple[Path, str], dict[int, Path]] = {}
    cases = []
    for path in files:
        name, key = split_channel(path)
        if key not in index_of:
            cases.append(Case(io.case_name(path), (path,), channel_names=channel_names))
            continue
        group = groups.setdefault((path.parent, name or path.resolve().parent.name), {})
        if group.setdefault(index_of[key], path) != path:
            raise InputError(f"{group[index_of[key]]} and {path} are the same channel of one case.")
    for (folder, name), group in groups.items():
        if missing := [each for index, each in enumerate(channel_names) if index not in group]:
            raise InputError(
                f"{folder}: case {name} lacks channel {', '.join(missing)}. The model needs "
                f"{', '.join(channel_names)}, each in a file whose name ends in the channel's."
            )
        images = tuple(path for _, path in sorted(group.items()))
        cases.append(Case(name, images, channel_names=channel_names))
    return sorted(cases, key=lambda case: case.name)
