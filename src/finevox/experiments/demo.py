"""`demo`: the whole job on synthetic scans."""

import logging

from finevox import io
from finevox.cohorts.predict import predict
from finevox.errors import OutputError
from finevox.evaluation import evaluate
from finevox.experiments.phantoms import phantom
from finevox.files import PathLike, as_path, write_text
from finevox.metrics import Scores
from finevox.progress import OnProgress
from finevox.reports.case import report
from finevox.training.recipe import Recipe
from finevox.training.train import train

log = logging.getLogger(__name__)
_CASES = {"dataset": range(20), "unseen": range(100, 104)}
_NOTICE = "These scans are synthetic phantoms from `finevox demo`. They show no patient.\n"


def demo(
    folder: PathLike = "finevox-demo",
    *,
    steps: int = 300,
    on_progress: OnProgress | None = None,
) -> Scores:
    """Make phantoms in `folder`, train on some, predict unseen ones, and score those.

    `folder/report.html` shows the first of them.
    """
    folder = as_path(folder)
    notice = folder / "SYNTHETIC.txt"
    if folder.exists() and not notice.exists() and (folder.is_file() or any(folder.iterdir())):
        raise OutputError(f"{folder}: is not empty. Name a new folder for the demo.")
    write_text(notice, _NOTICE)
    log.info(
        "Making CT-like phantoms in %s. They are synthetic, and easier than real scans.", folder
    )
    for part, seeds in _CASES.items():
        for seed in seeds:
            for kind, volume in zip(("images", "labels"), phantom(seed), strict=True):
                io.write(volume, folder / part / kind / f"phantom_{seed:03}.nii.gz")
    # Fitting a CRF to a few phantoms would show nothing, and take a good part of the time.
    recipe = Recipe(refine=False)
    model = train(
        folder / "dataset", folder / "run", steps=steps, recipe=recipe, on_progress=on_progress
    )
    log.info("Segmenting %d unseen phantoms into %s.", len(_CASES["unseen"]), folder / "predicted")
    predict(folder / "unseen" / "images", model, folder / "predicted")
    name, unseen = f"phantom_{_CASES['unseen'][0]:03}.nii.gz", folder / "unseen"
    report(
        unseen / "images" / name,
        folder / "predicted" / name,
        folder / "report.html",
        truth=unseen / "labels" / name,
        title="An unseen synthetic phantom",
    )
    return evaluate(folder / "predicted", unseen / "labels")
