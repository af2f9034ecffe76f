"""SGD, Adam, RMSprop and the gradient norm, each over all parameters in one launch.

A kernel takes every float32 array in C order. If a list holds any other, all of it goes to the reference.
"""

from itertools import accumulate, repeat
from typing import Any

import cupy
import numpy as np

from .error_flag import flag, watch_loss
from .launcher import FLOAT32, THREADS, Array, Grid, Source

SOURCE = Source("optimizers.cu")

CHUNK = 4 * THREADS

Arrays = list[Array]


def _table(grads: Arrays, *columns: Any) -> tuple[Grid, list[tuple[Any, ...]], int, int]:
    """The grid, and the arguments that every kernel here starts with.

    `columns` are the fields of `Slot` after `grad`: each a list, or None or 0 for a field that is not used.
    """
    sizes = [grad.size for grad in grads]
    *starts, chunks = accumulate((-(-size // CHUNK) for size in sizes), initial=0)
    slots = list(zip(starts, sizes, grads, *(column or repeat(column) for column in columns), strict=False))
    return Grid((chunks,), (THREADS,)), slots, len(slots), CHUNK


def _suit(grads: Arrays, *written: Arrays | None) -> bool:
    return all(grad.dtype == FLOAT32 for grad in grads) and all(
        array.dtype == FLOAT32 and array.flags.c_contiguous for arrays in written for array in arrays or ()
    )


def sgd_step(
    weights: Arrays,
    grads: Arrays,
    velocities: Arrays | None,
    lrs: list[float],
    steps: list[int],
    momentum: float,
    dampening: float,
    weight_decay: float,
    nesterov: bool,
) -> Any:
    if not _suit(grads, weights, velocities):
        return NotImplemented
    gains = [1.0 if step == 1 else 1 - dampening for step in steps]
    kept = [0.0 if step == 1 else momentum for step in steps]
    table = _table(grads, weights, velocities, None, None, lrs, gains, kept)
    return SOURCE.launch("sgd", *table, flag(), momentum, weight_decay, nesterov)


def adam_step(
    weights: Arrays,
    grads: Arrays,
    means: Arrays,
    squares: Arrays,
    lrs: list[float],
    steps: list[int],
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    decoupled: bool,
) -> Any:
    if not _suit(grads, weights, means, squares):
        return NotImplemented
    gains = [1 / (1 - beta1**step) for step in steps]
    corrections = [(1 - beta2**step) ** -0.5 for step in steps]
    table = _table(grads, weights, None, means, squares, lrs, gains, corrections)
    return SOURCE.launch("adam", *table, flag(), (beta1, 1 - beta1), (beta2, 1 - beta2), eps, weight_decay, decoupled)


def rmsprop_step(
    weights: Arrays,
    grads: Arrays,
    squares: Arrays,
    means: Arrays | None,
    velocities: Arrays | None,
    lrs: list[float],
    alpha: float,
    eps: float,
    weight_decay: float,
    momentum: float,
) -> Any:
    if not _suit(grads, weights, squares, means, velocities):
        return NotImplemented
    table = _table(grads, weights, velocities, means, squares, lrs, 0, 0)
    return SOURCE.launch("rmsprop", *table, flag(), (alpha, 1 - alpha), eps, weight_decay, momentum)


def squared_norm(arrays: Arrays) -> Array:
    if not _suit(arrays):
        return NotImplemented
    table = _table(arrays, None, None, None, None, 0, 0, 0)
    sums = cupy.empty(table[0].blocks, np.float64)
    SOURCE.launch("squared_norm", *table, sums)
    return sums.sum()


def watch_gradients(arrays: Arrays, step: int) -> None:
    """Flag a number that is not finite: in one launch if all are float32, where the squared norm takes two."""
    if _suit(arrays):
        return SOURCE.launch("watch_gradients", *_table(arrays, None, None, None, None, 0, 0, 0), step, flag())
    for array in arrays:
        watch_loss(cupy.abs(array) if array.dtype.kind == "c" else array, step)


KERNELS = {kernel.__name__: kernel for kernel in (sgd_step, adam_step, rmsprop_step, squared_norm)}
