"""What the CRF of `finevox refine` does to Dice and HD95, behind the models of `training.py`.

Each figure is before / after refining the probabilities / after refining the hard mask.
"""

import json

import finevox
from finevox.metrics import Scores
from measuring import parser
from training import BUDGETS


def main() -> None:
    arguments = parser(__doc__).parse_args()
    for name in BUDGETS:
        trained = finevox.load_model(arguments.work / name)
        unrefined = trained.info.model_copy(update={"refinement": type(trained.info.refinement)()})
        model, dataset = (
            finevox.Model(unrefined, trained.members),
            finevox.open_dataset(arguments.data / name),
        )
        held_out = json.loads(dataset.splits_path.read_text())[0]["val"]
        stages: dict[str, list[Scores]] = {"network": [], "CRF": [], "CRF on the mask": []}
        for case in (case for case in dataset.cases if case.name in held_out):
            scan = case.read_image()
            truth = case.read_label(scan)
            masks = (
                mask := model.segment(scan),
                finevox.refine(scan, model.probabilities(scan)),
                finevox.refine(scan, mask),
            )
            for own, each in zip(stages.values(), masks, strict=True):
                own.append(finevox.evaluate(each, truth, targets=model.info.targets))
        before, *afters = map(Scores.joined, stages.values())
        for target in [*(before.targets if len(before.targets) < 4 else ()), None]:
            changes = (
                f"{m} " + " / ".join(f"{each.mean(m, target):.3f}" for each in (before, *afters))
                for m in ("dice", "hd95_mm")
            )
            print(f"{name}, {target or 'mean'}: {', '.join(changes)}", flush=True)


if __name__ == "__main__":
    main()
