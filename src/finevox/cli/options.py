"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

Output = Annotated[Path, Parameter(name=("--output", "-o"))]
Model = Annotated[str, Parameter(help="liver, brain-tumour, a model file or a run's folder.")]
Device = Annotated[str, Parameter(help="auto, cpu, cuda or cuda:N.")]
Series = Annotated[str | None, Parameter(help="The DICOM series to take, where there are several.")]
Orientation = Annotated[
    str | None, Parameter(help="Where the axes point, such as LPS, for files that do not say.")
]
Reference = Annotated[
    Path | None,
    Parameter(help="The DICOM series that a DICOM-SEG, RTSTRUCT or PNG stack refers to."),
]
Format = Annotated[
    str | None,
    Parameter(
        help="nifti, nrrd, seg-nrrd, metaimage, dicom-seg or rtstruct, where the name does not say."
    ),
]
Structures = Annotated[
    tuple[str, ...],
    Parameter(
        name="--structure",
        show_default=False,
        help="A structure to take, as NAME or NAME=PATTERN. Repeat it; later ones win overlaps.",
    ),
]
Targets = Annotated[
    tuple[str, ...],
    Parameter(
        name="--target",
        show_default=False,
        help="What to segment, as in liver=1,2. Repeat it; targets may nest.",
    ),
]
Recipe = Annotated[str, Parameter(help="default, gfcn-paper, secdc-paper or a TOML file.")]
IgnoreLabel = Annotated[int | None, Parameter(help="The value of voxels that nobody labelled.")]
Folds = Annotated[
    int | None, Parameter(help="Cross-validate with this many folds; the model is their ensemble.")
]
TestShare = Annotated[
    float | None,
    Parameter(help="The share of patients, such as 0.2, to keep back from training and tuning."),
]
Json = Annotated[bool, Parameter(help="Print JSON.")]
