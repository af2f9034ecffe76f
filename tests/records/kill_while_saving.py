"""Kill children that save in a loop, and load what each leaves. Run by test_faults.py, in a process with no threads.

Prints how many files loaded whole, and how many of the kills came in the middle of a write.
"""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

import minigrad as mg
from minigrad import optim
from tests.optim.models import Weights, snapshot


def run_of(steps):
    model, optimizer = Weights(a=np.zeros(100_000), b=np.zeros(100_000)), optim.Adam()
    for _ in range(steps):
        optimizer.step(model, {"a": np.ones(100_000), "b": np.ones(100_000)})
    return model, optimizer


def main(folder, kills):
    path, runs, rng = folder / "run.h5", [run_of(1), run_of(2)], np.random.default_rng(0)
    whole = [snapshot(*run) for run in runs]
    mg.save(path, *runs[0])
    start = time.perf_counter()
    mg.save(path, *runs[0])
    seconds = time.perf_counter() - start

    loaded, leftovers = 0, set()
    while loaded < kills or (not leftovers and loaded < 10 * kills):
        child = os.fork()
        if child == 0:
            try:
                while True:
                    for run in reversed(runs):
                        mg.save(path, *run)
            finally:
                os._exit(1)
        time.sleep(rng.uniform(0, 3 * seconds))
        os.kill(child, signal.SIGKILL)
        assert os.WIFSIGNALED(os.waitpid(child, 0)[1]), "the child failed by itself"
        leftovers |= set(folder.glob(".*.tmp"))
        fresh = run_of(0)
        mg.load(path, *fresh)
        assert snapshot(*fresh) in whole
        loaded += 1
    print(loaded, len(leftovers))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
