import sys
from collections.abc import Iterator
from json import dumps
from typing import Any

import finevox
from finevox.cli import options
from finevox.cli.console import results


def inspect(
    path: str,
    /,
    *,
    json: options.Json = False,
    structures: options.Structures = (),
    reference: options.Reference = None,
    series: options.Series = None,
    orientation: options.Orientation = None,
) -> None:
    """Describe a scan, a mask or a model, or check a dataset.

    The exit status is 1 if a dataset has errors that would stop training.

    Args:
        path: A scan, a mask, a model, a built-in model's name, a run's folder or a dataset.
    """
    facts = finevox.inspect(
        path,
        series=series,
        orientation=orientation,
        structures=structures,
        reference=reference,
    )
    problems = facts.get("problems", [])
    if json:
        sys.stdout.write(dumps(facts, indent=2) + "\n")
    else:
        if facts["kind"] == "dataset":
            facts["problems"] = len(problems) or "none"
        results.print(*_lines(facts), sep="\n")
        for problem in problems:
            results.print(f"  {problem['severity']}: {problem['message']}")
    if any(problem["severity"] == "error" for problem in problems):
        sys.exit(1)


def _lines(facts: dict[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in facts.items():
        if (
            isinstance(value, dict)
            and (not indent or any(isinstance(v, dict) for v in value.values()))
            and value
        ):
            yield f"{indent}{key}:"
            yield from _lines(value, indent + "  ")
        elif value not in (None, {}, []):
            yield f"{indent}{key}: {_text(value)}"


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_text(each)}" for key, each in value.items() if each is not None)
    if isinstance(value, list):
        return ("; " if value and isinstance(value[0], list | dict) else " ").join(
            map(_text, value)
        )
    return f"{value:g}" if isinstance(value, float) else str(value)
