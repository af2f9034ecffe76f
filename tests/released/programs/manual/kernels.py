# docs/kernels.md:27
import numpy as np

from minigrad.kernels.cpu.launch import Task, kernel, share_vectors, tasks_for
from minigrad.kernels.cpu.layout import dense
from minigrad.kernels.cpu.memory import Array, empty
from minigrad.kernels.cpu.pointers import Floats
from minigrad.kernels.cpu.target import LANES
from minigrad.kernels.cpu.vectors import load, magnitude, store


@kernel
def _softsign(task: Task, x: Floats, y: Floats, size: int) -> None:
    start, stop = share_vectors(task, size)
    for j in range(start, stop, LANES):
        value = load(x + j, stop - j)  # reads no further than `stop`, so the loop needs no tail
        store(y + j, stop - j, value / (1 + magnitude(value)))


def softsign(x: Array) -> Array:
    x = dense(x)  # copies a view into C order, and declines anything but float32
    y = empty(x.shape)
    _softsign(tasks_for(x.size), x, y, x.size)
    return y


assert np.allclose(softsign(np.float32([-3, 0, 1])), [-0.75, 0, 0.5])
