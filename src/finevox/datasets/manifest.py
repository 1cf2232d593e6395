"""A CSV file that lists the cases, as spreadsheets save it."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from finevox.datasets.case import Case, Dataset
from finevox.errors import InputError
from finevox.files import as_path
from finevox.io import ReadOptions, case_name
from finevox.io.channels import LABEL_KEYS, MR_KEYS, channel_key, modality_of, split_channel
from finevox.spreadsheets import read_table

log = logging.getLogger(__name__)
_IMAGE_KEYS = {"image", "images", "img", "scan", "volume"}
_ROLES = {
    "label": LABEL_KEYS | {"groundtruth", "annotation", "labelmap"},
    "patient": {"mrn", "pid"}
    | {
        who + how
        for who in ("patient", "subject", "participant", "person")
        for how in ("", "id", "no", "nr", "number", "name")
    },
    "case": {"case", "caseid", "casename", "id"},
    "series": {"series"},
}


def open_manifest(path: Path, options: ReadOptions) -> Dataset | None:
    """Paths are taken from the manifest's own folder."""
    if path.suffix.lower() not in (".csv", ".tsv", ".txt") or not path.is_file():
        return None
    header, rows = read_table(path, _header_score)
    if not header:
        raise InputError(
            f"{path}: has no header row. Expected a column named image, or one for each channel "
            "(ct, flair, t1, ...), one named label, and optionally case and patient."
        )
    keys = [_key(cell) for cell in header]
    columns = {role: _column(path, header, keys, role) for role in _ROLES}
    channels = [index for index, key in enumerate(keys) if _is_image_key(key)]
    others = [
        cell
        for index, cell in enumerate(header)
        if cell and index not in (*channels, *columns.values())
    ]
    if others:
        log.warning("%s: these columns are not used: %s.", path, ", ".join(others))
    cases = []
    for line, cells in rows:
        own = {role: "" if index is None else cells[index] for role, index in columns.items()}
        if blank := [
            header[i] for i in (*channels, columns["patient"]) if i is not None and not cells[i]
        ]:
            raise InputError(f"{path}, line {line}: the cell under '{blank[0]}' is empty.")
        if re.search(r"[/\\]", own["case"]):
            raise InputError(
                f"{path}, line {line}: the case name '{own['case']}' must not hold a slash."
            )
        cases.append(
            Case(
                own["case"],
                tuple(_path(path, cells[index]) for index in channels),
                _path(path, own["label"]) if own["label"] else None,
                patient=own["patient"].casefold().lstrip("0") or own["patient"] or None,
                options=replace(options, series=own["series"] or options.series),
            )
        )
    names = tuple(keys[index] for index in channels)
    names = () if len(names) == 1 and names[0] in _IMAGE_KEYS else names
    return Dataset(path, "manifest", _named(cases), names, modality_of(names))


def _header_score(cells: list[str]) -> int:
    keys = [_key(cell) for cell in cells]
    known = sum(_is_image_key(k) or any(k in each for each in _ROLES.values()) for k in keys)
    return known * any(map(_is_image_key, keys))


def _key(cell: str) -> str:
    return channel_key(re.sub(r"(?i)(?<=\w)[\s_-]*(path|file|filename|folder)$", "", cell))


def _is_image_key(key: str) -> bool:
    return key in _IMAGE_KEYS or key in MR_KEYS or key in ("ct", "pet") or key.startswith("channel")


def _column(path: Path, header: list[str], keys: list[str], role: str) -> int | None:
    found = [index for index, key in enumerate(keys) if key in _ROLES[role]]
    if len(found) > 1:
        names = " and ".join(f"'{header[index]}'" for index in found)
        raise InputError(f"{path}: columns {names} could each be the {role}. Rename one.")
    return found[0] if found else None


def _path(manifest: Path, cell: str) -> Path:
    return manifest.parent / as_path(cell.replace("\\", "/"))


def _named(cases: Sequence[Case]) -> tuple[Case, ...]:
    """A case without a name takes its image's, or as many of its folders' as make names differ."""
    paths = [case.images[0].absolute() for case in cases]
    stems = [split_channel(p)[0] if len(cases[0].images) > 1 else case_name(p) for p in paths]
    names = stems
    for depth in (1, 2, 3):
        if len(set(names)) < len(names) or not all(names):
            names = ["_".join(path.parts[1:-1][-depth:]) for path in paths]
    if len(set(names)) < len(names):
        names = [f"{path.parent.name}_{stem}" for path, stem in zip(paths, stems, strict=True)]
    return tuple(
        replace(case, name=case.name or name) for case, name in zip(cases, names, strict=True)
    )
