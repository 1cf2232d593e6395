"""Validation Dice against the wall time of the whole job, for finevox and for stock nnU-Net."""

from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from matplotlib.figure import Figure

import finevox
import nnunet
from measuring import LIVER_TARGETS, command, parser


def main() -> None:
    options = parser(__doc__)
    nnunet.add_option(options)
    options.add_argument("--dataset", default="hippocampus")
    options.add_argument("--times", nargs="+", default=["15s", "30s", "60s"])
    options.add_argument("--nnunet-steps", nargs="+", type=int, default=[20], help="250 an epoch")
    options.add_argument("--device", default="cpu")
    options.add_argument("--plot", type=Path, default=Path("dice-against-time.png"))
    arguments = options.parse_args()
    root, targets = (
        arguments.data / arguments.dataset,
        LIVER_TARGETS * (arguments.dataset == "liver"),
    )
    points: dict[str, list[tuple[float, float]]] = {"finevox": [], "nnU-Net": []}
    for time in arguments.times:
        with TemporaryDirectory() as run:
            own = [
                "--time",
                time,
                "--device",
                arguments.device,
                *(f"--target={t}" for t in targets),
            ]
            seconds, _ = command("train", root, "-o", run, *own)
            info = finevox.load_model(run).info
        points["finevox"].append(
            (seconds, fmean(m["dice"] for m in info.provenance.validation.values()))
        )
    with TemporaryDirectory() as folder:
        peer = nnunet.NNUNet(arguments.nnunet, Path(folder), arguments.device)
        preparing = peer.prepare(finevox.open_dataset(root))
        for steps in arguments.nnunet_steps:
            seconds, masks = peer.train(steps)
            dice = finevox.evaluate(masks, root, targets=info.targets).mean()
            points["nnU-Net"].append((preparing + seconds, dice))
    for tool, own in points.items():
        print(f"{tool}: " + "; ".join(f"{seconds:.0f} s, Dice {dice:.3f}" for seconds, dice in own))
    plot(points, f"{arguments.dataset}, on the {arguments.device.upper()}", arguments.plot)


def plot(points: dict[str, list[tuple[float, float]]], title: str, path: Path) -> None:
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    panel = figure.subplots()
    for tool, own in points.items():
        panel.plot(*zip(*own, strict=True), "o-", label=tool, clip_on=False)
        for point in own[-1:]:
            panel.annotate(
                f"{point[1]:.3f}", point, (0, 7), textcoords="offset points", ha="center"
            )
    panel.set(title=title, ylim=(0, 1), ylabel="Mean validation Dice")
    panel.set(xlabel="Seconds to prepare, train and validate", xlim=(0, None))
    panel.spines[["top", "right"]].set_visible(False)
    panel.legend(loc="center left", frameon=False)
    figure.savefig(path, dpi=130)


if __name__ == "__main__":
    main()
