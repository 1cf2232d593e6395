"""SIGKILL at random moments of `train` and `predict`. Files must stay whole, and reruns end."""

import json
import random
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import finevox
from finevox.inference.tensor_file import read_tensors
from measuring import FINEVOX, parser

KILLS = 25
# Checkpoints come every 20 s, which few of these kills would live to meet.
EAGER = (
    "from finevox.training import trainer; trainer._SAVE_SECONDS = 0.1, 0.1; "
    "from finevox.cli import main; main()"
)


def check_files(folder: Path) -> None:
    for path in folder.rglob("[!.]*"):
        if path.suffix == ".safetensors":
            read_tensors(path, "file")
        elif path.suffix == ".gz":
            finevox.read(path)
        elif path.suffix == ".json":
            json.loads(path.read_text())
        elif path.suffix in (".csv", ".html") and not path.read_text().endswith(("\n", "</html>")):
            raise SystemExit(f"{path} is cut short")


def killed_and_rerun(words: list[object], folder: Path, prefix: str) -> list[Path]:
    """Kills the command until it ends by itself, and then again in a new folder."""

    def start(output: Path) -> subprocess.Popen[bytes]:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen([*map(str, words), "-o", str(output)], **quiet)

    outputs, started, kills = [folder / f"{prefix}-0"], time.monotonic(), 0
    start(outputs[0]).wait()
    whole = time.monotonic() - started
    while kills < KILLS:
        outputs.append(folder / f"{prefix}-{len(outputs)}")
        while True:
            process = start(outputs[-1])
            try:
                # Nothing is written while Python starts, so few kills are spent there.
                if process.wait(random.uniform(0.25, 0.7) * whole if kills < KILLS else None):
                    raise SystemExit(f"a rerun in {outputs[-1]} failed")
                break
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
                kills += 1
                check_files(outputs[-1])
        if list(outputs[-1].rglob(".partial-*")):
            raise SystemExit(f"{outputs[-1]} has half-written files")
    return outputs


def main() -> None:
    cases = finevox.open_dataset(parser(__doc__).parse_args().data / "hippocampus").cases
    random.seed(0)
    with TemporaryDirectory() as name:
        folder = Path(name)
        rows = (f"{c.images[0].absolute()},{c.label.absolute()}" for c in cases[:30])
        (folder / "cases.csv").write_text("\n".join(["image,label", *rows]))
        finevox.Recipe.model_validate({"plan": {"patch": [24] * 3, "batch": 2}}).save(
            folder / "r.toml"
        )
        job = ["train", folder / "cases.csv", "--steps", 50, "--recipe", folder / "r.toml"]
        runs = killed_and_rerun([FINEVOX[0], "-c", EAGER, *job], folder, "run")
        first, *others = (finevox.load_model(run).weights for run in runs)
        same = [all(torch.equal(first[key], own[key]) for key in first) for own in others]
        print(f"train: {KILLS} kills; {sum(same)} of {len(same)} runs equal the unbroken one")
        job = ["predict", *(case.images[0] for case in cases[:40]), "-m", runs[0]]
        whole, *rest = killed_and_rerun([*FINEVOX, *job], folder, "masks")
        same = [
            np.array_equal(finevox.read(path).array, finevox.read(own / path.name).array)
            for own in rest
            for path in whole.glob("*.gz")
        ]
        print(f"predict: {KILLS} kills; {sum(same)} of {len(same)} masks equal the unbroken run's")


if __name__ == "__main__":
    main()
