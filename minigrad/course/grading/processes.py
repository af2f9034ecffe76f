"""Each exercise is marked in a process of its own, so that a crash or an endless loop costs that exercise alone."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from minigrad.course.assignments.exercises import Exercise

# The limit is on processor time, so that a busy machine changes no mark. Code that waits gets this many times as long.
WAIT_FACTOR = 5
# A worker ends itself at the time limit, and says where. It is killed if it cannot, this long after.
GRACE_SECONDS = 10
MOST_PROCESSES = 4


class Mark(NamedTuple):
    status: str  # "passed", "wrong", "unwritten", "crashed" or "stopped"
    message: str = ""


def grade(folder: Path, exercises: Sequence[Exercise], seconds: float) -> Iterator[Mark]:
    """The mark of each exercise in turn."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_PROCESSES)) as pool:
        yield from pool.map(lambda exercise: _mark_in_a_process(folder, exercise, seconds), exercises)


def _mark_in_a_process(folder: Path, exercise: Exercise, seconds: float) -> Mark:
    # The same minigrad as here, and one thread each, since several run at once.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    # What a student left in for debugging neither fails nor waits: a print of any character, a breakpoint, a plot.
    environment |= {"PYTHONIOENCODING": "utf-8", "PYTHONBREAKPOINT": "0", "MPLBACKEND": "agg"}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        result = Path(scratch) / "mark.json"
        arguments = [str(folder.resolve()), exercise.number, str(seconds), str(result)]
        try:
            status = subprocess.run(
                [sys.executable, "-m", "minigrad.course.grading.worker", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=scratch,
                env=environment,
                timeout=WAIT_FACTOR * seconds + GRACE_SECONDS,
            ).returncode
        except subprocess.TimeoutExpired:
            return Mark("stopped", f"It was still running after {seconds:g} s.")
        try:
            return Mark(*json.loads(result.read_bytes()))
        except (FileNotFoundError, json.JSONDecodeError):
            return Mark("crashed", f"Python itself ended, with status {status}, before the check did.")
