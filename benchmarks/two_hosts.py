"""Two ranks in two network namespaces beside one process, at equal steps. Needs root."""

import subprocess
import sys
from statistics import fmean
from tempfile import TemporaryDirectory

import finevox
from measuring import FINEVOX, parser

STEPS = 300
HOSTS = {"finevox-a": "10.99.0.1", "finevox-b": "10.99.0.2"}


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


def dice(run: str) -> float:
    return fmean(
        each["dice"] for each in finevox.load_model(run).info.provenance.validation.values()
    )


def train_on_both(job: list[str]) -> None:
    (first, address), (second, _) = HOSTS.items()
    ip(f"-n {first} link add wire type veth peer name wire netns {second}")
    processes = []
    for rank, (host, own) in enumerate(HOSTS.items()):
        for words in (f"address add {own}/24 dev wire", "link set wire up", "link set lo up"):
            ip(f"-n {host} {words}")
        inside = f"ip netns exec {host} env GLOO_SOCKET_IFNAME=wire OMP_NUM_THREADS=1"
        torchrun = f"-m torch.distributed.run --nnodes 2 --node-rank {rank} --master-addr {address}"
        words = [*inside.split(), sys.executable, *torchrun.split(), "-m", "finevox", *job]
        processes.append(subprocess.Popen(words, stdout=sys.stderr))
    if sum(process.wait() != 0 for process in processes):
        raise SystemExit("a rank failed")


def main() -> None:
    dataset = parser(__doc__).parse_args().data / "hippocampus"
    job = ["train", str(dataset), "--steps", str(STEPS), "--device", "cpu", "-o"]
    with TemporaryDirectory() as one, TemporaryDirectory() as two:
        try:
            for host in HOSTS:
                ip(f"netns add {host}")
            train_on_both([*job, two])
        finally:
            for host in HOSTS:
                ip(f"netns delete {host}")
        subprocess.run([*FINEVOX, *job, one], stdout=sys.stderr, check=True)
        print(f"Dice: one process {dice(one):.4f}, two hosts {dice(two):.4f}")


if __name__ == "__main__":
    main()
