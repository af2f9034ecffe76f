"""The method: each contestant in its own process, the same weights and results first, then alternating rounds."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import minigrad as mg

from .with_minigrad import starting_weights

_ABOVE = Path(__file__).resolve().parent.parent
IN_CHECKOUT = (_ABOVE / "setup.cfg").is_file()  # otherwise this is minigrad/bench/ of an installed package
ROOT = _ABOVE if IN_CHECKOUT else _ABOVE.parent  # the folder that holds minigrad/
# The library and its variant behind each name.
CONTESTANTS = {
    "numpy": ("minigrad", "numpy"),
    "cpu": ("minigrad", "cpu"),
    "cpu-bfloat16": ("minigrad", "cpu-bfloat16"),
    "cuda": ("minigrad", "cuda"),
    "beside": ("minigrad", ""),  # in another checkout, on the first contestant's backend
    "torch": ("torch", "eager"),
    "torch-autocast": ("torch", "autocast"),
    "torch.compile": ("torch", "compiled"),
    "torch-cuda": ("torch", "cuda"),
    "torch-cuda-nhwc": ("torch", "cuda-nhwc"),
    "jax": ("jax", "jit"),
}
SETTLE = 0.1  # seconds for the last contestant's threads to stop spinning
TOLERANCE = 2e-3
ROUNDING = {"cpu-bfloat16": 2e-2, "torch-autocast": 2e-2}  # the tolerance of those whose products round their inputs


class BenchError(mg.MinigradError):
    """A benchmark that cannot go on."""


def require_checkout(suite: str, folder: str) -> None:
    """Refuse a suite that needs files which are not installed."""
    if not IN_CHECKOUT:
        raise BenchError(f"`bench {suite}` reads {folder}/, which is not installed. Run it in a checkout of minigrad.")


def environment() -> dict[str, str]:
    """For a contestant: this one, less the settings that hold OpenBLAS back or let CuPy round its products."""
    dropped = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "CUPY_TF32")
    return {name: value for name, value in os.environ.items() if name not in dropped}


class Contestant:
    """A running `bench.worker`. `absent` says why it cannot take part, if so."""

    def __init__(self, name: str, root: Path = ROOT, /, label: str = "", **settings: str) -> None:
        self.name = label or name
        worker = "minigrad.bench.worker" if root == ROOT else "bench.worker"
        command = [sys.executable, "-m", worker, *CONTESTANTS[name], str(mg.get_num_threads())]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self.process: Any = subprocess.Popen(command, cwd=root, env=environment() | settings, **pipes)
        self.absent: str | None = self._answer()

    def ask(self, method: str, *args: Any) -> Any:
        self.process.stdin.write(json.dumps([method, *args]) + "\n")
        return self._answer()

    def __enter__(self) -> "Contestant":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()

    def _answer(self) -> Any:
        line = self.process.stdout.readline()
        if not line:
            raise BenchError(f"{self.name} stopped; its own message is above.")
        return json.loads(line)


@contextmanager
def started(names: Sequence[str], notes: list[str], beside: Path | None = None) -> Iterator[list[Contestant]]:
    """Those of the contestants that are installed. The others get a note."""
    with ExitStack() as stack:
        everyone = [stack.enter_context(Contestant(name)) for name in names]
        everyone += [stack.enter_context(Contestant(names[0], beside, "beside"))] if beside else []
        notes += [f"{each.name} was skipped: {each.absent}" for each in everyone if each.absent]
        yield [each for each in everyone if not each.absent]


def cases_of(checkout: Path, suite: str) -> list[str]:
    """The cases that another checkout has in a suite."""
    code = f"import json; from bench.timings import SUITES; print(json.dumps(list(SUITES.get({suite!r}, [[]])[0])))"
    done = subprocess.run([sys.executable, "-c", code], cwd=checkout, capture_output=True, text=True)
    if done.returncode:
        raise BenchError(f"The benchmarks of {checkout} do not start:\n{done.stderr}")
    return json.loads(done.stdout)


@contextmanager
def weights_file(name: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "weights.npz"))
        np.savez(path, **starting_weights(name))
        yield path


def race(name: str, contestants: list[Contestant], rounds: int, seconds: float) -> dict[str, list[float]]:
    """Each contestant's seconds for one call of a case: the median of each of its rounds, the best first."""
    with weights_file(name) as path:
        results = {each.name: each.ask("prepare", name, path) for each in contestants}
    expected = results[contestants[0].name]
    largest = max(map(abs, expected))
    if not all(
        np.allclose(found, expected, 0, ROUNDING.get(who, TOLERANCE) * largest) for who, found in results.items()
    ):
        raise BenchError(f"The contestants disagree on {name}, so it is not timed: {results}")
    medians: dict[str, list[float]] = {who: [] for who in results}
    for _ in range(rounds):
        for each in contestants:
            time.sleep(SETTLE)
            medians[each.name].append(each.ask("round", seconds))
    return {who: sorted(times) for who, times in medians.items()}
