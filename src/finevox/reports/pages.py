"""Filling the templates. Every page is one file that needs no network."""

from base64 import b64encode
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from finevox.errors import OutputError
from finevox.files import write_text
from finevox.metrics.scores import figure_text

if TYPE_CHECKING:
    from jinja2 import Environment


def report_kind(path: Path, *, is_cohort: bool) -> str:
    """The ending of a report's name, in lower case. Raises if no report can have it."""
    endings = (".html",) if is_cohort else (".html", ".png")
    if path.suffix.lower() not in endings:
        whose = "a report on several cases" if is_cohort else "a report"
        raise OutputError(f"{path}: the name of {whose} must end in {' or '.join(endings)}.")
    return path.suffix.lower()


def write_page(path: Path, template: str, **content: object) -> None:
    page = _environment().get_template(template).render(version=version("finevox"), **content)
    write_text(path, page)


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    environment.filters["figure"] = figure_text
    return environment
