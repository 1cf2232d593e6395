from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import finevox
from finevox.cli import options
from finevox.cli.console import results


def refine(
    image: Path,
    probabilities: Path,
    /,
    *,
    output: options.Output,
    tune: tuple[Path, Path] | None = None,
    theta_alpha_mm: float | None = None,
    theta_beta: float | None = None,
    theta_gamma_mm: float | None = None,
    k1: Annotated[float | None, Parameter(name="--k1")] = None,
    k2: Annotated[float | None, Parameter(name="--k2")] = None,
    format: options.Format = None,
    reference: options.Reference = None,
    series: options.Series = None,
    orientation: options.Orientation = None,
    device: options.Device = "auto",
) -> None:
    """Sharpen any model's output with the dense CRF.

    Args:
        image: The scan, or a case folder with one file for each channel.
        probabilities: A 4D or 3D probability file, nnU-Net's .npz, or a hard mask.
        output: The mask to write.
        tune: DATASET OUTPUTS: choose settings on labelled cases and the model's outputs for them.
        theta_alpha_mm: The bilateral kernel's width in space.
        theta_beta: Its width in grey levels from 0 to 255.
        theta_gamma_mm: The spatial kernel's width.
        k1: The bilateral kernel's weight.
        k2: The spatial kernel's weight. A negative one keeps small structures from wearing.
    """
    given = {
        "theta_alpha_mm": theta_alpha_mm,
        "theta_beta": theta_beta,
        "theta_gamma_mm": theta_gamma_mm,
        "k1": k1,
        "k2": k2,
    }
    finevox.refine(
        image,
        probabilities,
        output,
        tune=tune,
        settings={name: value for name, value in given.items() if value is not None},
        format=format,
        reference=reference,
        series=series,
        orientation=orientation,
        device=device,
    )
    results.print(output)
