"""What a process costs besides its steps: start-up, memory, and how it bears a busy neighbour."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .contest import ROOT, BenchError, Contestant, environment, weights_file
from .workloads import STEPS

_IMPORT = "import time; start = time.perf_counter(); import minigrad; print(time.perf_counter() - start)"
_TRIES = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("parts", nargs="*", metavar="PART", help="start, memory or neighbour (default: all)")
    parser.add_argument("--steps", type=int, default=1000, help="over how many steps memory is watched")


def run(args: argparse.Namespace) -> None:
    parts = {"start": _start, "memory": lambda: _memory(args.steps), "neighbour": _neighbour}
    if unknown := set(args.parts) - set(parts):
        raise BenchError(f"There is no part {min(unknown)!r}. There are: {', '.join(parts)}.")
    for name in args.parts or parts:
        parts[name]()


@contextmanager
def _after_one_step(name: str, workload: str, **settings: str) -> Iterator[tuple[Contestant, float]]:
    """A fresh process, and the seconds from its start to the end of its first step."""
    with weights_file(workload) as path:
        start = time.perf_counter()
        with Contestant(name, ROOT, **settings) as contestant:
            if contestant.absent:
                print(f"{name} was skipped: {contestant.absent}")
            else:
                contestant.ask("prepare", workload, path, 1)
            yield contestant, time.perf_counter() - start


def _start() -> None:
    command = [sys.executable, "-c", _IMPORT]
    seconds = min(float(subprocess.check_output(command, cwd=ROOT, env=environment())) for _ in range(_TRIES))
    print(f"import minigrad: {seconds:.2f} s")
    with tempfile.TemporaryDirectory() as cache:
        with _after_one_step("cpu", "cnn", NUMBA_CACHE_DIR=cache) as (_, seconds):
            print(f"to the end of the first cnn step, cpu with an empty cache: {seconds:.1f} s")
        for name in "cpu", "torch":
            times = []
            for _ in range(_TRIES):
                with _after_one_step(name, "cnn", NUMBA_CACHE_DIR=cache) as (contestant, seconds):
                    times.append(seconds)
                if contestant.absent:
                    break
            else:
                print(f"to the end of the first cnn step, {name}: {min(times):.2f} s")


def _memory(steps: int) -> None:
    for workload in "cnn", "gpt":
        with _after_one_step("cpu", workload):  # the compiler's own memory is not what is measured
            pass
        for name in "cpu", "torch":
            with _after_one_step(name, workload) as (contestant, _):
                if contestant.absent:
                    continue
                early = contestant.ask("memory", 50)
                line = f"{workload}, {name}: peak {early['peak'] / 1e6:.0f} MB"
                if name == "cpu":
                    late = contestant.ask("memory", steps)
                    line += f"; resident {early['now'] / 1e6:.1f} MB, and {late['now'] / 1e6:.1f} after {steps} steps"
                print(line)


def _neighbour() -> None:
    for workload in STEPS:
        with _after_one_step("cpu", workload) as (contestant, _):
            alone = min(contestant.ask("mean", 0.5) for _ in range(_TRIES))
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
                try:
                    time.sleep(0.2)
                    beside = sum(contestant.ask("mean", 0.5) for _ in range(_TRIES)) / _TRIES
                finally:
                    busy.kill()
        times = f"{1e3 * alone:.3g} ms alone, {1e3 * beside:.3g} ms beside a busy process"
        print(f"{workload}: {times} ({beside / alone:.1f}×)")
