from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import finevox
from finevox.cli.console import results
from finevox.errors import OutputError


def recipe(
    name: str = "default",
    /,
    *,
    output: Annotated[Path | None, Parameter(name=("--output", "-o"))] = None,
) -> None:
    """Print or save a recipe as TOML, to edit and pass to --recipe.

    Args:
        name: default, gfcn-paper, secdc-paper or a TOML file.
        output: A new file to save it in.
    """
    chosen = finevox.load_recipe(name)
    if output is None:
        results.print(chosen.to_toml())
    elif output.exists():
        raise OutputError(f"{output}: exists, and may hold your edits. Name a new file.")
    else:
        chosen.save(output)
