from pathlib import Path

import finevox
from finevox.cli.console import results
from finevox.cli.tables import print_summary


def demo(folder: Path = Path("finevox-demo"), /, *, steps: int = 300) -> None:
    """Make synthetic scans, train on them, segment unseen ones and score the masks.

    Args:
        folder: Gets the scans, the run, the masks and a report.
        steps: How long to train.
    """
    scores = finevox.demo(folder, steps=steps)
    print_summary("Unseen synthetic phantoms", scores.summary())
    results.print(f"Open {folder / 'report.html'} in a browser to see one of them.")
