"""`make gpu-report`: the GPU tests and the benchmark on this machine's card, as one text file to send back.

Each part runs in its own process under a time limit, and the file is written as they go. So a crash or a hang costs
only its own part, and the whole takes under ten minutes. Nothing uses the network.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .contest import ROOT, BenchError, require_checkout


class Part(NamedTuple):
    title: str
    command: Sequence[str]
    seconds: float  # after which it is stopped
    essential: bool = False  # whether the later parts are pointless without it


def _tests(*arguments: str) -> list[str]:
    # One line for each test, so that a part that is stopped still says which ones failed.
    return [sys.executable, "-m", "pytest", "-v", "--tb=short", "--maxfail=30", "-m", "not peers", *arguments]


_KERNELS = [f"tests/kernels/cuda/test_{name}.py" for name in ("kernels", "stand_in", "differences", "training")]
_ENGINE = ["tests/nn/test_contract.py", "tests/losses", "tests/optim", "tests/autodiff/test_expressions.py"]
PARTS = [
    Part("The card", ["nvidia-smi", "--query-gpu=name,compute_cap,memory.total,driver_version", "--format=csv"], 10),
    Part("minigrad", [sys.executable, "-m", "minigrad", "info", "--backend", "cuda"], 30, essential=True),
    Part("CuPy", [sys.executable, "-c", "import cupy; cupy.show_config()"], 15),
    Part("Kernels and short trainings", _tests(*_KERNELS), 200),
    Part("Training steps", [sys.executable, "-m", "bench", "steps", "--backend", "cuda", "--rounds", "3"], 130),
    Part("Layers, losses, optimizers and the tape", _tests(*_ENGINE, "-k", "cuda"), 190),
]


def run(part: Part) -> tuple[str, str]:
    """How a part ended, and what it printed."""
    settings = {"MINIGRAD_TEST_BACKENDS": "cuda", "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1", "COLUMNS": "160"}
    try:
        done = subprocess.run(
            part.command,
            cwd=ROOT,
            env=os.environ | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=part.seconds,
        )
    except subprocess.TimeoutExpired as error:
        return "stopped at its time limit", (error.output or b"").decode(errors="replace")
    except OSError as error:
        return "could not start", str(error)
    return "failed" if done.returncode else "passed", done.stdout.decode(errors="replace")


def _condensed(output: str) -> str:
    """With a count in place of the tests that passed, and without the user's name in paths."""
    lines = output.replace(str(ROOT), ".").replace(str(Path.home()) + os.sep, "~" + os.sep).splitlines()
    others = [line for line in lines if " PASSED " not in line]
    passed = len(lines) - len(others)
    return "\n".join([f"{passed} tests passed.", *others] if passed else others)


def write(path: Path, parts: Sequence[Part]) -> bool:
    """Run the parts into a file. True if all of them passed."""
    outcomes = []
    try:
        file = path.open("w", encoding="utf-8")
    except OSError as error:
        raise BenchError(f"{path} cannot be written: {error.strerror}.") from error
    with file:
        for part in parts:
            print(f"{part.title} (at most {part.seconds} s): ", end="", flush=True)
            start = time.monotonic()
            outcome, output = run(part)
            outcomes.append(outcome)
            print(outcome)
            heading = f"==== {part.title}: {outcome}, {time.monotonic() - start:.0f} s"
            print(heading, _condensed(output), "", sep="\n", file=file, flush=True)
            if part.essential and outcome != "passed":
                print(output.strip())
                break
    return set(outcomes) == {"passed"}


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("minigrad bench gpu-report", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu-report.txt"), metavar="FILE")
    path = parser.parse_args(argv).output
    require_checkout("gpu-report", "tests")
    if not write(path, PARTS):
        raise BenchError(f"Not every part passed. {path} says why, and is worth sending as it is.")
    print(f"Every part passed. Please send {path} to the project.")
