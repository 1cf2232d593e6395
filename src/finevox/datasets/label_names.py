"""`label_names.csv`, which names the label values of a dataset whose files do not."""

import re
from pathlib import Path

from finevox.errors import InputError
from finevox.spreadsheets import read_table
from finevox.targets import name_key

FILE_NAME = "label_names.csv"
# Each column's titles, the likeliest first.
_VALUE_KEYS = ("value", "labelvalue", "label", "id", "labelid", "index", "number")
_NAME_KEYS = ("name", "labelname", "structure", "organ", "label")


def read_label_names(folder: Path) -> dict[int, str]:
    """Empty if the folder has no such file."""
    if not (path := folder / FILE_NAME).is_file():
        return {}
    header, rows = read_table(path, lambda cells: bool(_columns(cells)))
    if not (columns := _columns(header)):
        raise InputError(f"{path}: has no header row. Expected columns named value and name.")
    names: dict[int, str] = {}
    for line, cells in rows:
        text, name = (" ".join(cells[index].split()) for index in columns)
        # A spreadsheet may show 3 as 3.0 or 3,00, but 3.000 may be three thousand.
        if not (number := re.fullmatch(r"([-+]?\d{1,18})([.,]00?)?", text)) or not name:
            raise InputError(
                f"{path}, line {line}: expected an integer and a name, found '{text}' and '{name}'."
            )
        if names.setdefault(value := int(number[1]), name) != name:
            raise InputError(f"{path}, line {line}: label {value} is already '{names[value]}'.")
    return {value: name for value, name in names.items() if value}


def _columns(header: list[str]) -> tuple[int, int] | None:
    keys = [name_key(cell) for cell in header]
    pairs = ((value, name) for value in _VALUE_KEYS for name in _NAME_KEYS if value != name)
    return next(((keys.index(v), keys.index(n)) for v, n in pairs if {v, n} <= {*keys}), None)
