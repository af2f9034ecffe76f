"""The most that this machine was seen to do: the yardstick for an op's GFLOP/s or GB/s."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad.backend.cuda import synchronize
from minigrad.kernels.cpu.runtime.launch import Task, kernel
from minigrad.kernels.cpu.runtime.pointers import Floats
from minigrad.kernels.cpu.runtime.target import LANES
from minigrad.kernels.cpu.simd.vectors import load, store
from minigrad.ops.linear import add

_CHAINS, _TURNS = 12, 500_000
_STREAMED = 1 << 19  # floats in each array: 2 MB, like the operands of the ops that are timed


@kernel
def _multiply_add(task: Task, x: Floats, y: Floats) -> None:
    """Twelve chains of multiply-adds that never leave the registers, which is enough to fill the pipelines."""
    v = load(x, LANES)
    a, b, c, d, e, f, g, h, i, j, k, m = v, v + 1, v + 2, v + 3, v + 4, v + 5, v + 6, v + 7, v + 8, v + 9, v - 1, v - 2
    for _ in range(_TURNS):
        a, b, c, d, e, f = a * v + v, b * v + v, c * v + v, d * v + v, e * v + v, f * v + v
        g, h, i, j, k, m = g * v + v, h * v + v, i * v + v, j * v + v, k * v + v, m * v + v
    store(y + task.number * LANES, LANES, a + b + c + d + e + f + g + h + i + j + k + m)


def _best(work: Callable[[], Any], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def measure() -> dict[str, float]:
    """Floating-point operations a second, and bytes a second while adding two arrays."""
    if mg.get_backend() == "cuda":
        square = mg.asarray(np.ones((8192, 8192), np.float32))
        flops = 2 * len(square) ** 3 / _best(lambda: square @ square, 5)
        other = square.copy()
        return {"flops": flops, "bytes": 3 * square.nbytes / _best(lambda: square + other, 20)}
    threads = mg.get_num_threads()
    x, y = np.full(LANES, 0.5, np.float32), np.empty(threads * LANES, np.float32)
    flops = 2 * LANES * _CHAINS * _TURNS * threads / _best(lambda: _multiply_add(threads, x, y), 200)
    a, b = np.ones((2, _STREAMED), np.float32)
    return {"flops": flops, "bytes": 3 * a.nbytes / _best(lambda: add(a, b), 2000)}
