"""CSV as spreadsheets write and read it."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from finevox.errors import InputError
from finevox.files import read_text

MAX_BYTES = 20 << 20
_TITLE_ROWS = 30
# But not a number such as #12, or a formula's error such as #N/A or #REF!.
_COMMENT = re.compile(r"#(?!\d+$|N/A$|[A-Z/0]+[!?]$)")

# A line's number, and its cells.
Row = tuple[int, list[str]]


def read_table(path: Path, header_score: Callable[[list[str]], int]) -> tuple[list[str], list[Row]]:
    """The header, and the filled rows below it. Both are empty if no row scores above 0.

    The header and the separator are those that score highest.
    """
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: is larger than a table's limit of {MAX_BYTES >> 20} MiB.")
    text, best, header, body = read_text(path), 0, list[str](), list[Row]()
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True
        )
        try:
            rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: is not CSV ({error}).") from error
        for index, (_, cells) in enumerate(rows[:_TITLE_ROWS]):
            if (score := header_score(cells)) > best:
                best, header, body = score, cells, rows[index + 1 :]
    filled = [(n, c) for n, c in body if any(c) and c != header and not _COMMENT.match(c[0])]
    for line, cells in filled:
        if any(cells[len(header) :]):
            raise InputError(f"{path}, line {line}: has more cells than the header has columns.")
    return header, [(line, (cells + [""] * len(header))[: len(header)]) for line, cells in filled]


def csv_text(rows: Sequence[dict[str, object]]) -> str:
    """Rows as CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for cells in [list[object](row) for row in rows[:1]] + [list(row.values()) for row in rows]:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
            for cell in cells
        )
    return text.getvalue()
