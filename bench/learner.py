"""What `fit` adds to bare steps, and how time and memory grow with the rows. docs/training.md has the figures."""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import minigrad as mg
from minigrad import data, losses, metrics, nn, optim

from .contest import ROOT, BenchError, environment
from .workloads import STEPS

MLP = STEPS["mlp"]
BATCH, FEATURES = MLP.shape
STEPS_IN_EPOCH = 468  # as many whole batches as Fashion-MNIST has
FEWER_ROWS = 30_000  # more than the loader's window holds, so that both sizes fill it
TABLE_COLUMNS = 10


def main(argv: list[str]) -> int:
    parts = {"overhead": _overhead, "tiny": _tiny, "hdf5": _hdf5, "table": _table}
    parser = argparse.ArgumentParser("minigrad bench learner", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)} (default: all)")
    parser.add_argument("--rounds", type=int, default=15, help="of the part `overhead`")
    parser.add_argument("--beside", type=Path, metavar="DIR", help="a checkout of another commit, for the part `tiny`")
    args = parser.parse_args(argv)
    if unknown := set(args.parts) - set(parts):
        raise BenchError(f"There is no part {min(unknown)!r}. There are: {', '.join(parts)}.")
    if args.rounds < 1:
        raise BenchError("--rounds must be at least 1.")
    for name in args.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), args)
    return 0


def _samples(rows: int, seed: int = 0) -> tuple[Any, Any]:
    rng = np.random.default_rng(seed)
    return rng.random((rows, FEATURES), np.float32) - 0.5, rng.integers(MLP.classes, size=rows)


def _learner(**options: Any) -> mg.Learner:
    mg.seed(0)
    return mg.Learner(MLP.build(nn), losses.CrossEntropy(), optim.Adam(lr=1e-3), **options)


# It uses released names alone, so that any checkout can run it.
_FIT_TINY = """
import time, numpy as np, minigrad as mg
from minigrad import data, losses, metrics, nn, optim
rng = np.random.default_rng(0)
loader = data.Loader((rng.random((20_000, 20), np.float32), rng.integers(10, size=20_000)), 10, shuffle=True)
model = nn.Sequential(nn.Linear(20, 35), nn.Sigmoid(), nn.Linear(35, 10))
learner, times = mg.Learner(model, losses.CrossEntropy(), optim.Adam(), [metrics.Accuracy()]), []
for _ in range(4):
    start = time.perf_counter()
    learner.fit(loader, progress=False)
    times.append((time.perf_counter() - start) / len(loader))
print(min(times))
"""


def _tiny(folder: Path, args: argparse.Namespace) -> None:
    """`fit` on the tiny model, with a metric and a shuffling Loader: the best epoch of three processes each."""
    checkouts = [ROOT, *([args.beside.resolve()] if args.beside else [])]

    def seconds(checkout: Path) -> float:
        return float(subprocess.check_output([sys.executable, "-c", _FIT_TINY], cwd=checkout, env=environment()))

    for checkout, best in zip(checkouts, np.min([list(map(seconds, checkouts)) for _ in range(3)], 0), strict=True):
        print(f"fit on tiny: {1e3 * best:.4f} ms a step in {checkout}")


def _overhead(folder: Path, args: argparse.Namespace) -> None:
    """Each contestant trains a new mlp for one epoch. They take turns, and each round gives its own ratio."""
    x, y = _samples(BATCH * STEPS_IN_EPOCH)
    in_order, shuffled = data.Loader((x, y), BATCH), data.Loader((x, y), BATCH, shuffle=True, seed=0)
    batches = list(in_order)

    def steps(given: Any) -> None:
        learner = _learner()
        for batch in given:
            float(learner.step(*batch))

    def fit(given: Any, directory: Path | None = None) -> None:
        with redirect_stdout(io.StringIO()):
            _learner(metrics=[metrics.Accuracy()], directory=directory).fit(given, overwrite=True)

    contestants: dict[str, Callable[[], None]] = {
        "step, batches cut beforehand": lambda: steps(batches),
        "fit, in order": lambda: fit(in_order),
        "step, shuffled": lambda: steps(shuffled),
        "fit, shuffled": lambda: fit(shuffled),
        "fit, shuffled, log and checkpoint": lambda: fit(shuffled, folder),
    }
    times = np.array([[_seconds(work) for work in contestants.values()] for _ in range(args.rounds + 1)])[1:]
    print(f"{'':34}{'ms a step':>10}{'over the first':>16}{'over the third':>16}")
    for place, (name, own) in enumerate(zip(contestants, times.T, strict=True)):
        added = "".join(f"{np.median(own / times[:, bare]) - 1:+16.1%}" for bare in (0, 2) if bare < place)
        print(f"{name:34}{1e3 * np.median(own) / STEPS_IN_EPOCH:10.3f}{added}")


def _seconds(work: Callable[[], None]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _hdf5(folder: Path, args: argparse.Namespace) -> None:
    def write(rows: int) -> Path:
        with h5py.File(folder / "rows.h5", "w") as file:
            x, y = file.create_dataset("x", (rows, FEATURES), np.float32), file.create_dataset("y", (rows,), np.int64)
            for start in range(0, rows, FEWER_ROWS):
                x[start : start + FEWER_ROWS], y[start : start + FEWER_ROWS] = _samples(FEWER_ROWS, start)
        return folder / "rows.h5"

    _growth("HDF5", write)


def _table(folder: Path, args: argparse.Namespace) -> None:
    def write(rows: int) -> Path:
        rng = np.random.default_rng(0)
        cells = np.column_stack([rng.normal(size=(rows, TABLE_COLUMNS)), rng.integers(MLP.classes, size=rows)])
        header = ",".join([*(f"x{place}" for place in range(TABLE_COLUMNS)), "y"])
        np.savetxt(folder / "rows.csv", cells, "%.9g", ",", header=header, comments="")
        return folder / "rows.csv"

    _growth("CSV", write)


def _growth(kind: str, write: Callable[[int], Path]) -> None:
    """One epoch of `minigrad train` on a file, and on one with ten times its rows."""
    path = write(FEWER_ROWS)
    _train(path)  # compiling is not what is measured
    few, many = _train(path), _train(write(10 * FEWER_ROWS))
    for rows, (whole, epoch, peak) in {FEWER_ROWS: few, 10 * FEWER_ROWS: many}.items():
        print(f"{kind}, {rows:,} rows: command {whole:.2f} s, epoch {epoch:.2f} s, peak {peak:.0f} MB")
    print("{}, ten times the rows: command {:.1f}×, epoch {:.1f}×, peak {:.2f}×".format(kind, *np.divide(many, few)))


def _train(path: Path) -> tuple[float, float, float]:
    """In a new process: the seconds of the command and of its epoch, and the peak of resident memory in MB."""
    run = path.with_name("run")
    command = [sys.executable, "-m", "minigrad", "train", os.fspath(path), "--target", "y", "--out", os.fspath(run)]
    options = ["--epochs", "1", "--batch-size", str(BATCH), "--overwrite", "--json"]
    done = subprocess.run([*command, *options], cwd=ROOT, env=environment(), capture_output=True, text=True)
    if done.returncode:
        raise BenchError(f"Training on {path.name} failed: {done.stderr}")
    epoch = mg.train.read_run(run).epochs[-1]
    return json.loads(done.stdout.splitlines()[-1])["seconds"], epoch["seconds"], epoch["memory_mb"]


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
