"""`hippocampus` with every fifth slice labelled, beside full labels, at equal steps."""

import shutil
from dataclasses import replace

import numpy as np

import finevox
from finevox.datasets.splits import SplitRule, choose_split
from measuring import parser

STEPS, IGNORE_LABEL = 600, 9


def main() -> None:
    arguments = parser(__doc__).parse_args()
    full, sparse = arguments.data / "hippocampus", arguments.work / "hippocampus-fifth"
    shutil.copytree(full, sparse, dirs_exist_ok=True, copy_function=shutil.copyfile)
    dataset = finevox.open_dataset(full)
    trained_on = choose_split(dataset, SplitRule(), 0).folds[0].train
    for number, case in enumerate(case for case in dataset.cases if case.name in trained_on):
        mask = case.read_label()
        drawn = np.full_like(mask.array, IGNORE_LABEL)
        drawn[:, :, number % 5 :: 5] = mask.array[:, :, number % 5 :: 5]
        finevox.write(replace(mask, array=drawn), sparse / case.label.relative_to(full))
    recipe = finevox.Recipe(refine=False)
    for name, folder in (("full", full), ("fifth", sparse)):
        model = finevox.train(
            folder,
            arguments.work / f"sparse-{name}",
            steps=STEPS,
            recipe=recipe,
            ignore_label=IGNORE_LABEL,
        )
        dice = np.mean([each["dice"] for each in model.info.provenance.validation.values()])
        print(f"{name}: Dice {dice:.4f} on fully labelled validation cases", flush=True)


if __name__ == "__main__":
    main()
