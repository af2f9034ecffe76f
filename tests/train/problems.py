"""Small models and data that the tests of the Learner share, in this process and in child processes."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import minigrad as mg
from minigrad import data, losses, metrics, nn, optim, schedule, train

ROOT = Path(__file__).parents[2]
TIMINGS = ("seconds", "samples_per_second", "memory_mb")
LOOPBACK = {"UCX_TLS": "self,sm", "UCX_NET_DEVICES": "lo", "FI_TCP_IFACE": "lo", "FI_SOCKETS_IFACE": "lo"}


def blobs(rows=50, seed=1):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 3, rows)
    return (rng.normal(size=(rows, 5)) + 2 * np.eye(3, 5)[y]).astype(np.float32), y


def loader(rows=50, batch_size=8, seed=1, **options):
    return data.Loader(blobs(rows, seed), batch_size, **options)


def mlp():
    return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3))


def learner(model=None, loss=None, optimizer=None, **options):
    model = mlp() if model is None else model
    options.setdefault("metrics", [metrics.Accuracy()])
    return mg.Learner(model, loss or losses.CrossEntropy(), optimizer or optim.Adam(lr=0.02), **options)


class MeanScore:
    """A user's metric, with a number and a list as its state."""

    name, higher_is_better = "mean_score", True

    def reset(self):
        self.rows, self.sums = 0, []

    def update(self, output, target):
        self.rows += len(target)
        self.sums.append(mg.to_numpy(output)[:, 0].sum(dtype=np.float64))

    def compute(self):
        return sum(self.sums) / self.rows


def noisy_run(directory, seed=0, epochs=3, **options):
    """A run with all that could drift: Dropout, BatchNorm, shuffling, augmentation, accumulation and a schedule.

    A resumed run passes another `seed`, so that nothing can come out right but by way of the checkpoint.
    """
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(75, 1, 6, 6)).astype(np.float32), rng.integers(0, 3, 75)
    mg.seed(seed)
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Dropout(0.3), nn.Linear(64, 3)
    )
    optimizer = optim.AdamW(lr=schedule.Cosine(0.02, num_iters=6 * epochs))
    measured = [metrics.Accuracy(), metrics.AUROC(), metrics.ConfusionMatrix(), MeanScore()]
    batches = data.Loader((x[:63], y[:63]), 6, shuffle=True, augment=[data.RandomFlip(), data.RandomShift(1)])
    run = mg.Learner(model, losses.CrossEntropy(), optimizer, measured, directory, accumulate=2)
    return model, run.fit(batches, data.Loader((x[63:], y[63:]), 5), epochs, **{"progress": False, **options})


class At(train.Callback):
    """Calls `action(progress)` after one step."""

    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step(self, progress):
        if progress.step == self.step:
            self.action(progress)


def untimed(history):
    return [{name: value for name, value in epoch.items() if name not in TIMINGS} for epoch in history]


def assert_same_weights(actual, expected, tolerance=0):
    actual, expected = (w if isinstance(w, dict) else w.state_dict() for w in (actual, expected))
    assert actual.keys() == expected.keys()
    for path in expected:
        np.testing.assert_allclose(actual[path], expected[path], rtol=0, atol=tolerance, equal_nan=False, err_msg=path)


def start_python(*arguments, launcher=(), backend="numpy", **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "MINIGRAD_BACKEND": backend, **variables}
    command = [*launcher, sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, text=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def finish(process):
    """The exit status, output and errors of a child. The limit only turns a hang into a failure."""
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.terminate()
    return process.returncode, out, err


def in_two_ranks(*arguments):
    """`finish` for Python under a real `mpiexec`, on this machine's loopback."""
    import pytest  # here, since the children that import this file need none

    mpiexec = shutil.which("mpiexec", path=str(Path(sys.executable).parent))
    if mpiexec is None or importlib.util.find_spec("mpi4py") is None:
        (pytest.fail if os.environ.get("MINIGRAD_REQUIRE_MPI") else pytest.skip)("needs `pip install mpi4py mpich`")
    launcher = [mpiexec, "-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1", "-n", "2"]
    return finish(start_python(*arguments, launcher=launcher, **LOOPBACK))
