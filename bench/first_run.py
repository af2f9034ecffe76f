"""The first run on a machine: a command with an empty cache of kernels, and again with the cache that it left."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .contest import ROOT, BenchError, environment

COMMAND = "train digits --model cnn --epochs 1"


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("minigrad bench first-run", description=__doc__)
    parser.add_argument("--beside", type=Path, metavar="DIR", help="a checkout of another commit, timed in turn")
    parser.add_argument("--rounds", type=int, default=3, help="the median of so many is shown (default: 3)")
    args = parser.parse_args(argv)
    if args.rounds < 1:
        raise BenchError(f"--rounds is at least 1, not {args.rounds}.")
    if args.beside and not (args.beside / "minigrad" / "__main__.py").is_file():
        raise BenchError(f"{args.beside} is not a checkout of minigrad.")
    checkouts = [ROOT, *([args.beside.resolve()] if args.beside else [])]
    rounds = [[_cold_and_warm(checkout) for checkout in checkouts] for _ in range(args.rounds)]
    medians = [[statistics.median(each) for each in zip(*runs, strict=True)] for runs in zip(*rounds, strict=True)]

    print(f"minigrad {COMMAND}, in seconds; processor time includes helper processes, and is 0 on Windows")
    print("| Checkout | Empty cache | Its processor time | Warm cache | Its processor time |\n|---|--:|--:|--:|--:|")
    for checkout, seconds in zip(checkouts, medians, strict=True):
        print(f"| {checkout} | {' | '.join(f'{each:.1f}' for each in seconds)} |")
    if args.beside:
        print(f"With an empty cache, this checkout takes {medians[0][0] / medians[1][0]:.2f} of the other's time.")


def _cold_and_warm(checkout: Path) -> tuple[float, ...]:
    with tempfile.TemporaryDirectory() as folder:
        return *_run(checkout, Path(folder), "cold"), *_run(checkout, Path(folder), "warm")


def _run(checkout: Path, folder: Path, name: str) -> tuple[float, float]:
    """Seconds on the clock, and seconds of processor time."""
    settings = {"PYTHONPATH": str(checkout), "NUMBA_CACHE_DIR": str(folder / "cache"), "MINIGRAD_BACKEND": "cpu"}
    command = [sys.executable, "-m", "minigrad", *COMMAND.split(), "--out", str(folder / name)]
    start, before = time.perf_counter(), os.times()
    done = subprocess.run(command, cwd=checkout, env=environment() | settings, capture_output=True, text=True)
    seconds, after = time.perf_counter() - start, os.times()
    if done.returncode:
        raise BenchError(f"The command failed in {checkout}:\n{done.stderr}")
    return seconds, after.children_user + after.children_system - before.children_user - before.children_system
