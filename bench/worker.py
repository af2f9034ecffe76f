"""One contestant in a process of its own, answering one line of JSON with another. See `contest.Contestant`."""

import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .derivatives import DERIVATIVES
from .functions import FUNCTIONS
from .hot_ops import fingerprint
from .workloads import WORKLOADS

CHECKED_STEPS = 3  # the later losses show that the gradients and the update agree too
LEAST_CALLS, MOST_CALLS = 5, 2000


class Worker:
    def __init__(self, library: str, variant: str, threads: str) -> None:
        self.library = importlib.import_module(f".with_{library}", __package__)
        self.library.configure(variant, int(threads))
        self.work: Callable[[], Any] = lambda: None

    def prepare(self, name: str, weights_file: str, steps: int = CHECKED_STEPS) -> list[float]:
        """Build a case, and return the numbers on which all contestants must agree."""
        with np.load(weights_file) as archive:
            weights = dict(archive)
        if name in WORKLOADS:
            self.work = self.library.training_step(name, weights)
            return [self.work() for _ in range(steps)]
        if name in FUNCTIONS:
            self.work = self.library.function(name)
            self.first = self.once()
            return [number for y in self.work() for number in fingerprint(self.library.to_numpy(y))]
        self.work = (self.library.derivative if name in DERIVATIVES else self.library.hot_op)(name, weights)
        return fingerprint(self.library.to_numpy(self.work()))

    def prepare_generation(self, folder: str, prompt: int, length: int) -> list[int]:
        """Load a language model, and return the tokens that it writes."""
        generate = self.library.language_model(Path(folder))
        vocabulary = json.loads(Path(folder, "config.json").read_bytes())["vocab_size"]
        ids = np.random.default_rng(0).integers(min(vocabulary, 5000), size=prompt).tolist()
        self.work = lambda: generate(ids, length)
        return self.work()

    def first_call(self) -> float:
        """The time that the prepared function's first call took."""
        return self.first

    def once(self) -> float:
        """The time of one call."""
        return self._times(0, 1)[0]

    def product_rate(self, size: int, in_numpy: bool) -> float:
        """Floating-point operations a second in a large square product: the library's, or NumPy's."""
        a = np.random.default_rng(0).standard_normal((size, size), np.float32)
        b = a.copy()
        self.work = (lambda: a @ b.T) if in_numpy else self.library.product(a, b)
        return 2 * len(a) ** 3 / min(self._times(0, 6))

    def round(self, seconds: float) -> float:
        """The median time of a call, after a warm-up."""
        self._times(seconds / 5, 2)
        return statistics.median(self._times(seconds, LEAST_CALLS))

    def mean(self, seconds: float) -> float:
        """The mean time of a call, in which stalls count in full."""
        return statistics.mean(self._times(seconds, LEAST_CALLS))

    def memory(self, steps: int) -> dict[str, int]:
        """The bytes that are resident after so many more steps, and the most that ever were. Linux only."""
        for _ in range(steps):
            self.work()
        fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        return {name: 1024 * int(fields[key].split()[0]) for name, key in (("now", "VmRSS"), ("peak", "VmHWM"))}

    def peaks(self) -> dict[str, float]:
        return importlib.import_module(".peak", __package__).measure()

    def _times(self, seconds: float, least: int) -> list[float]:
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < least or (len(times) < MOST_CALLS and time.perf_counter() < deadline):
            start = time.perf_counter()
            self.work()
            times.append(time.perf_counter() - start)
        return times


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints is no answer
    try:
        worker = Worker(*sys.argv[1:])
    except ImportError as error:
        print(json.dumps(str(error)), file=answers)
        return
    print(json.dumps(None), file=answers)
    for line in sys.stdin:
        method, *args = json.loads(line)
        print(json.dumps(getattr(worker, method)(*args)), file=answers)


if __name__ == "__main__":
    main()
