"""Scores as tables on stdout."""

from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from finevox.cli.console import results
from finevox.metrics.scores import TITLES, figure_text

Measures = Mapping[str, float | None]
_STATUSES = ("missed", "invented", "absent")


def print_table(
    title: str,
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    names: int = 1,
    console: Console = results,
) -> None:
    """The first `names` columns are text. A table is never squeezed, as that would cut numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, heading in enumerate(header):
        table.add_column(Text(heading), justify="left" if index < names else "right", no_wrap=True)
    for row in rows:
        table.add_row(*map(Text, row))
    table.width = Measurement.get(console, console.options.update_width(10_000), table).maximum
    console.print(title, style="bold")
    console.print(table, crop=False)
    console.print()


def measure_cells(measures: Measures) -> list[str]:
    return [figure_text(measures[name], name, blank="-") for name in TITLES]


def print_summary(title: str, summary: Mapping[str, Measures]) -> None:
    """Each target's means, and in how many cases it was missed, invented or rightly absent."""
    statuses = [name for name in _STATUSES if any(each[name] for each in summary.values())]
    rows = [
        [t, *measure_cells(each), *(f"{each[n]:.0f}" for n in statuses)]
        for t, each in summary.items()
    ]
    if len(summary) > 1:
        known = {
            n: [v for each in summary.values() if (v := each[n]) is not None and v == v]
            for n in TITLES
        }
        rows.append(
            ["mean", *measure_cells({n: sum(v) / len(v) if v else None for n, v in known.items()})]
        )
    print_table(title, ["Target", *TITLES.values(), *map(str.title, statuses)], rows)
