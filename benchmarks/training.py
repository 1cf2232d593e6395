"""`finevox train` with default settings: the whole command's time and memory, and its scores."""

import json
from pathlib import Path
from statistics import fmean

import finevox
from measuring import LIVER_TARGETS, command, parser

BUDGETS = {"hippocampus": "60s", "liver": "10m", "brain": "10m", "abdomen": "10m"}


def swapped_voxels(run: Path) -> int:
    """Those of a left organ that were taken for its right twin, and the other way round."""
    confusion = json.loads((run / "validation.json").read_text())["confusion"]
    place = {name: index for index, name in enumerate(confusion["names"])}
    twins = [(place[n], place[n.replace("left", "right")]) for n in place if "left" in n]
    return sum(confusion["voxels"][a][b] + confusion["voxels"][b][a] for a, b in twins)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    arguments = options.parse_args()
    for name in arguments.only:
        run = arguments.work / name
        if run.exists():
            raise SystemExit(f"{run} exists, and a run that resumes would not be timed whole.")
        targets = [f"--target={each}" for each in LIVER_TARGETS if name == "liver"]
        seconds, memory_gb = command(
            "train", arguments.data / name, "-o", run, "--time", BUDGETS[name], *targets
        )
        info = finevox.load_model(run).info
        print(f"{name}: {seconds:.1f} s, {memory_gb:.2f} GB, {info.provenance.steps} steps")
        print(f"  plan: {info.plan}")
        print(f"  refinement: {info.refinement}")
        if name == "abdomen":
            print(f"  left and right swapped: {swapped_voxels(run)} voxels")
        for stage, summary in (
            ("network", info.provenance.unrefined),
            ("final", info.provenance.validation),
        ):
            if summary:
                mean = fmean(means["dice"] for means in summary.values())
                each = ", ".join(
                    f"{target} {means['dice']:.3f}" for target, means in summary.items()
                )
                print(
                    f"  {stage}: Dice {mean:.3f} ({each})",
                    flush=True,
                )


if __name__ == "__main__":
    main()
