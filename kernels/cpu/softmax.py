"""Softmax and its relatives, a row at a time: find the peak, exponentiate, scale, all while the row is in cache."""

import math
from collections.abc import Callable

import numpy as np

from .layout import Declined, checked, dense, expect, replaces_op
from .runtime.capture import on_host
from .runtime.compiling import inline
from .runtime.launch import Task, kernel, share, tasks_for
from .runtime.memory import INT64, Array, empty
from .runtime.pointers import Doubles, Floats, Indices, given
from .runtime.target import LANES
from .simd.copying import clear
from .simd.functions import exp
from .simd.vectors import first, largest, load, spread, store, total, where

_COST = 8  # simple operations a number
_LARGEST = float(np.finfo(np.float32).max)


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
    shares: Doubles,
    dlogits: Floats,
) -> None:
    """Writes each row's loss or, if `shares` is given, this task's share of their mean."""
    if given(shares):
        kept = 0
        for i in range(rows):
            kept += labels[i] != ignore_index
        scale = 1 / max(kept, 1)
    start, stop = share(task, rows)
    summed = 0.0
    for i in range(start, stop):
        row, gradient, label = logits + i * size, dlogits + i * size, labels[i]
        if label == ignore_index or not 0 <= label < size:
            loss = 0 if label == ignore_index else math.nan
            clear(gradient, size)
        else:
            peak = peak_of(row, size)
            denominator = exponentiate(row, peak, gradient, size)
            loss = math.log(denominator) - (row[label] - peak)
            at_label = (gradient[label] / denominator - 1) * scale
            scale_by(gradient, scale / denominator, size)
            gradient[label] = at_label
        summed += loss
        if given(losses):
            losses[i] = loss
    if given(shares):
        shares[task.number] = summed * scale


@replaces_op
def softmax_cross_entropy(logits: Array, labels: Array, ignore_index: int, scale: float) -> tuple[Array, Array]:
    logits = dense(logits)
    expect(logits.ndim == 2)
    rows, size = shape = logits.shape
    labels, losses, dlogits = dense(labels, (rows,), INT64), empty((rows,)), empty(shape)
    tasks = tasks_for(_COST * rows * size)
    _cross_entropy(tasks, rows, size, logits, labels, ignore_index, scale, losses, None, dlogits)
    return losses, dlogits


@replaces_op
def mean_cross_entropy(logits: Array, labels: Array, ignore_index: int) -> tuple[np.float32, Array]:
    logits = dense(logits)
    expect(logits.ndim == 2)
    rows, size = shape = logits.shape
    tasks = tasks_for(_COST * rows * size)
    shares, dlogits = np.empty(tasks), empty(shape)
    _cross_entropy(tasks, rows, size, logits, dense(labels, (rows,), INT64), ignore_index, 0.0, None, shares, dlogits)
    return on_host(_add_up, shares), dlogits


def _add_up(shares: Array) -> np.float32:
    mean = sum(shares.tolist())
    if not mean < _LARGEST:  # it may come of a label out of range, for which the reference raises the error
        raise Declined
    return np.float32(mean)
