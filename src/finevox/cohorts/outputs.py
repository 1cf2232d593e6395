"""Where a cohort's masks go."""

from collections.abc import Sequence
from pathlib import Path

from finevox import io
from finevox.datasets import Case
from finevox.errors import OutputError
from finevox.io.names import ending
from finevox.io.probing import structure_values
from finevox.io.writing import ENDING_OF_FORMAT, known_format


def refuse_replacing_scans(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """The output is left out of the search for scans, so what it replaces there must be a mask."""
    folders = [path.resolve() for path in inputs if path.is_dir()]
    for output in outputs:
        if output.is_file() and any(map(output.resolve().is_relative_to, folders)):
            is_mask = structure_values(output) or (
                io.is_volume_file(output) and io.read(output).targets
            )
            if not is_mask:
                raise OutputError(
                    f"{output}: is an input and would be overwritten. Write elsewhere."
                )


def output_paths(cases: Sequence[Case], output: Path, format: str | None) -> list[Path]:
    """A name with an ending is a file, and any other is a folder."""
    has_ending = ending(output) or output.suffix[1:].isalpha()
    if output.is_dir() or not (has_ending or output.exists()):
        own = ENDING_OF_FORMAT[known_format(format or "nifti")]
        return [output / f"{case.name}{own}" for case in cases]
    if len(cases) > 1:
        raise OutputError(
            f"{output}: is one file, but there are {len(cases)} cases. Name a folder."
        )
    return [output]
