"""Two ranks on loopback, with gloo."""

import os
import socket
import subprocess
import sys

import torch

import finevox
from samples import TINY, blobs

# Plain SGD without decay, so that a step's change of the weights is its gradient.
ONE_STEP = finevox.Recipe.model_validate(
    TINY.model_dump()
    | {
        "coarse_start": 0,
        "optimiser": {"method": "sgd", "betas": (0, 0), "weight_decay": 0, "warmup": 0, "decay": 0},
    }
)


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    command = [sys.executable, *launcher.split(), "-m", "finevox", "train", *map(str, arguments)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)


def test_averaged_gradients_are_those_of_the_joint_batch(dataset, tmp_path):
    def trained(name, rate):
        optimiser = ONE_STEP.optimiser.model_copy(update={"learning_rate": rate})
        ONE_STEP.model_copy(update={"optimiser": optimiser}).save(tmp_path / "recipe.toml")
        options = {"recipe": tmp_path / "recipe.toml", "fold": "all", "steps": 1, "device": "cpu"}
        if name == "two":
            words = (word for key, value in options.items() for word in (f"--{key}", value))
            assert torchrun(dataset, "-o", tmp_path / name, *words).returncode == 0
        return finevox.train(dataset, tmp_path / name, **options).weights

    start, alone, together = trained("start", 1e-12), trained("one", 1), trained("two", 1)
    names = [name for name in start if "running" not in name and "batches" not in name]
    ours, expected = (
        torch.cat([(start[name] - own[name]).flatten() for name in names])
        for own in (together, alone)
    )
    # Rounding tips a few ReLUs over. Separate norms or losses would be off by tens of percent.
    assert (ours - expected).norm() < 0.005 * expected.norm()
    for name in (name for name in start if "running" in name):
        torch.testing.assert_close(together[name], alone[name], atol=1e-4, rtol=1e-4)


def test_ranks_stop_together_on_time_and_leave_one_model(dataset, tiny_recipe, tmp_path):
    done = torchrun(
        dataset, "-o", tmp_path, "--time", "30s", "--recipe", tiny_recipe, "--device", "cpu"
    )
    assert done.returncode == 0, done.stderr
    assert (done.stdout.count("Validation"), done.stderr.count("on 2 CPU ranks")) == (1, 1)
    scan, truth = blobs(100)
    assert finevox.evaluate(finevox.load_model(tmp_path).segment(scan), truth).mean() > 0.7


def test_the_leaders_error_reaches_every_rank(dataset, run):
    done = torchrun(dataset, "-o", run, "--steps", 3, "--device", "cpu")
    assert done.returncode != 0
    assert "holds a run with other settings" in done.stderr
    assert "finevox.errors" not in done.stderr
