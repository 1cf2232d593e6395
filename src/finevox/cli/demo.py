from pathlib import Path

import finevox
from finevox.cli.progress import Display
from finevox.cli.tables import print_summary


def demo(folder: Path = Path("finevox-demo"), /, *, steps: int = 300) -> None:
    """Make synthetic scans, train on them, segment unseen ones and score the masks.

    Args:
        folder: Gets the scans, the run and the masks.
        steps: How long to train.
    """
    with Display() as display:
        scores = finevox.demo(folder, steps=steps, on_progress=display.report)
    print_summary("Unseen synthetic phantoms", scores.summary())
