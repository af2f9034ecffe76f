"""Softmax and its relatives, a row at a time: find the peak, exponentiate, scale, all while the row is in cache."""

import math
from collections.abc import Callable

import numpy as np

from .compiling import inline
from .copying import clear
from .functions import exp
from .launch import Task, kernel, share, tasks_for
from .layout import checked, dense, expect, replaces_op
from .memory import INT64, Array, empty
from .pointers import Floats, Indices
from .target import LANES
from .vectors import first, largest, load, spread, store, total, where

_COST = 8  # simple operations a number


@inline
def peak_of(row: Floats, size: int) -> float:
    """The largest number, NaN aside: that spoils the sum of the exponentials anyway."""
    peak = spread(-math.inf)
    for j in range(0, size, LANES):
        value = load(row + j, size - j)
        peak = where(first(size - j) & (value > peak), value, peak)
    return largest(peak)


@inline
def exponentiate(row: Floats, shift: float, target: Floats, size: int) -> float:
    """target = exp(row − shift). Returns the sum."""
    sums = spread(0)
    for j in range(0, size, LANES):
        value = exp(load(row + j, size - j) - shift)
        store(target + j, size - j, value)
        sums += where(first(size - j), value, 0)
    return total(sums)


@inline
def scale_by(row: Floats, factor: float, size: int) -> None:
    for j in range(0, size, LANES):
        store(row + j, size - j, load(row + j, size - j) * factor)


@kernel
def _forward(task: Task, rows: int, size: int, logarithm: bool, x: Floats, y: Floats) -> None:
    start, stop = share(task, rows)
    for i in range(start * size, stop * size, size):
        peak = peak_of(x + i, size)
        denominator = exponentiate(x + i, peak, y + i, size)
        if logarithm:
            log_denominator = math.log(denominator)
            for j in range(0, size, LANES):
                store(y + (i + j), size - j, load(x + (i + j), size - j) - peak - log_denominator)
        else:
            scale_by(y + i, 1 / denominator, size)


@kernel
def _backward(task: Task, rows: int, size: int, logarithm: bool, dy: Floats, y: Floats, dx: Floats) -> None:
    start, stop = share(task, rows)
    for i in range(start * size, stop * size, size):
        sums = spread(0)
        for j in range(0, size, LANES):
            gradient = load(dy + (i + j), size - j)
            sums += gradient if logarithm else gradient * load(y + (i + j), size - j)
        common = total(sums)
        for j in range(0, size, LANES):
            gradient, output = load(dy + (i + j), size - j), load(y + (i + j), size - j)
            store(
                dx + (i + j), size - j, gradient - exp(output) * common if logarithm else output * (gradient - common)
            )


def _along(launch: Callable[..., None], axis: int, logarithm: bool, *arrays: Array) -> Array:
    shape = checked(arrays[0]).shape
    expect(isinstance(axis, int) and -len(shape) <= axis < len(shape))
    last = axis % len(shape) == len(shape) - 1
    rows = [dense(x, shape) if last else dense(np.moveaxis(checked(x, shape), axis, -1)) for x in arrays]
    result = empty(rows[0].shape)
    launch(tasks_for(_COST * result.size), result.size // shape[axis], shape[axis], logarithm, *rows, result)
    return result if last else np.moveaxis(result, -1, axis)


@replaces_op
def softmax(x: Array, axis: int) -> Array:
    return _along(_forward, axis, False, x)


@replaces_op
def softmax_backward(dy: Array, y: Array, axis: int) -> Array:
    return _along(_backward, axis, False, dy, y)


@replaces_op
def log_softmax(x: Array, axis: int) -> Array:
    return _along(_forward, axis, True, x)


@replaces_op
def log_softmax_backward(dy: Array, y: Array, axis: int) -> Array:
    return _along(_backward, axis, True, dy, y)


@kernel
def _cross_entropy(
    task: Task,
    rows: int,
    size: int,
    logits: Floats,
    labels: Indices,
    ignore_index: int,
    scale: float,
    losses: Floats,
    dlogits: Floats,
) -> None:
    start, stop = share(task, rows)
    for i in range(start, stop):
        row, gradient, label = logits + i * size, dlogits + i * size, labels[i]
        if label == ignore_index or not 0 <= label < size:  # `check_indices` refuses the latter before it gets here
            losses[i] = 0 if label == ignore_index else math.nan
            clear(gradient, size)
            continue
        peak = peak_of(row, size)
        denominator = exponentiate(row, peak, gradient, size)
        losses[i] = math.log(denominator) - (row[label] - peak)
        at_label = (gradient[label] / denominator - 1) * scale
        scale_by(gradient, scale / denominator, size)
        gradient[label] = at_label


@replaces_op
def softmax_cross_entropy(logits: Array, labels: Array, ignore_index: int, scale: float) -> tuple[Array, Array]:
    logits = dense(logits)
    expect(logits.ndim == 2)
    rows, size = shape = logits.shape
    labels, losses, dlogits = dense(labels, (rows,), INT64), empty((rows,)), empty(shape)
    _cross_entropy(tasks_for(_COST * rows * size), rows, size, logits, labels, ignore_index, scale, losses, dlogits)
    return losses, dlogits
