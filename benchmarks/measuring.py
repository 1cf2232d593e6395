"""What the benchmarks share. Memory is read from /proc and GNU time, so they run on Linux."""

import argparse
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TypeVar

T = TypeVar("T")
FINEVOX = [sys.executable, "-m", "finevox"]
LIVER_TARGETS = ["liver=1,2", "tumour=2"]


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("data", type=Path, help="the datasets, as docs/benchmarks.md lists them")
    result.add_argument("--work", type=Path, default=Path("runs"), help="for runs and outputs")
    return result


def best_times(*functions: Callable[[], object], repeats: int = 5) -> list[float]:
    """Each function's shortest time. They take turns, so noise falls on all alike."""
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(repeats):
        for own, function in zip(times, functions, strict=True):
            started = time.perf_counter()
            function()
            own.append(time.perf_counter() - started)
    return [min(own) for own in times]


def with_cost(function: Callable[[], T]) -> tuple[T, float, float]:
    """The result, the seconds, and the peak memory in GB above what was held before."""
    Path("/proc/self/clear_refs").write_text("5")
    before, started = _status_gb("VmRSS"), time.perf_counter()
    result = function()
    return result, time.perf_counter() - started, _status_gb("VmHWM") - before


def command(*arguments: object, quiet: bool = False) -> tuple[float, float]:
    """Run finevox, and give the whole command's seconds and peak memory in GB."""
    return program(*FINEVOX, *arguments, quiet=quiet)


def program(
    *words: object, environment: dict[str, str] | None = None, quiet: bool = False
) -> tuple[float, float]:
    """Seconds, and the peak memory in GB of the largest process."""
    with NamedTemporaryFile("r") as memory:
        # GNU time is small. A child of ours would start with our own peak as its own.
        timed = ["/usr/bin/time", "-f", "%M", "-o", memory.name, *map(str, words)]
        started = time.perf_counter()
        output = subprocess.DEVNULL if quiet else sys.stderr
        subprocess.run(timed, stdout=output, env=os.environ | (environment or {}), check=True)
        return time.perf_counter() - started, int(memory.read()) * 1024 / 1e9


def _status_gb(key: str) -> float:
    (kilobytes,) = re.findall(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024 / 1e9
