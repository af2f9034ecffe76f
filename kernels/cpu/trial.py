"""A small kernel that uses each thing that the others ask of Numba, to try a release that the tests have not met."""

from typing import NamedTuple

import numpy as np

from .runtime.launch import Task, kernel, share_vectors
from .runtime.pointers import Arrays, Floats, array_at, given
from .runtime.target import LANES
from .simd.copying import transpose
from .simd.functions import relu
from .simd.vectors import load, store


class _Job(NamedTuple):
    inputs: Arrays
    size: int
    scale: float


@kernel
def _trial(task: Task, job: _Job, y: Floats, absent: Floats) -> None:
    start, stop = share_vectors(task, job.size)
    for j in range(start, stop, LANES):
        store(task.scratch + j, stop - j, job.scale**2 * relu(load(array_at(job.inputs, 0) + j, stop - j)))
    if not given(absent):
        transpose(task.scratch, 2, y, 2, 2, 2)


def run() -> None:
    """Raises an exception unless the kernel compiles and is right."""
    y = np.zeros(4, np.float32)
    _trial(1, _Job((np.array([1, -2, 3, 4], np.float32),), 4, 2.0), y, None, scratch=4)
    if y.tolist() != [4, 12, 0, 16]:
        raise ArithmeticError("a trial kernel gave a wrong result")
