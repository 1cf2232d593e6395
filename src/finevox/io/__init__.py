"""Reading and writing scans and masks: one module for each format, imported when it is needed."""

from finevox.io.conversion import convert
from finevox.io.names import case_name, is_volume_file
from finevox.io.options import ReadOptions
from finevox.io.reading import Reader, as_volume, read
from finevox.io.writing import write

__all__ = [
    "ReadOptions",
    "Reader",
    "as_volume",
    "case_name",
    "convert",
    "is_volume_file",
    "read",
    "write",
]
