"""BatchNorm, with or without a ReLU behind it. Channels-last, it is a matrix of pixels by channels, summed by column.

Sums run over blocks of rows that fit the first-level cache. The variance of a block is taken about its own mean, and
blocks are merged by Chan's formula: one pass over memory, and no cancellation far from zero. Backward, two sums over
the batch give each channel three coefficients, and dx is a second pass:  dx = scale · dy + slope · (x − mean) + shift.

Each task finds its coefficients `apart` floats after the last one's: 0 here, and a sample's worth in GroupNorm.
"""

from typing import NamedTuple

import numpy as np

from ..layout import channels_last, dense, empty_channels_last, replaces_op, sum_parts
from ..runtime.capture import on_host
from ..runtime.compiling import inline
from ..runtime.launch import Task, kernel, share, tasks_for
from ..runtime.memory import FLOAT, Array, empty
from ..runtime.pointers import Floats, given
from ..runtime.target import LANES
from ..simd.copying import clear
from ..simd.functions import relu, relu_backward
from ..simd.vectors import Vector, load, spread, store

BLOCK = 32  # rows


class Affine(NamedTuple):
    """(x − mean) · scale + bias for each channel. The mean comes off first, since it may dwarf the spread."""

    mean: Floats
    scale: Floats
    bias: Floats


class Slopes(NamedTuple):
    """The coefficients of dx for each channel."""

    mean: Floats
    scale: Floats
    slope: Floats
    shift: Floats


def affine(channels: int, mean: Array, inverse_std: Array, weight: Array | None, bias: Array | None) -> Affine:
    shape = (channels,)
    scale = dense(inverse_std, shape)
    if weight is not None:
        on_host(np.multiply, scale, dense(weight, shape), scale := empty(shape))
    return Affine(dense(mean, shape), scale, np.zeros(shape, FLOAT) if bias is None else dense(bias, shape))


@inline
def normalized(norm: Affine, x: Vector, j: int, left: int) -> Vector:
    return (x - load(norm.mean + j, left)) * load(norm.scale + j, left) + load(norm.bias + j, left)


@inline
def _merge(found: Floats, channels: int, left: int, had: int, mean: Vector, squares: Vector, count: int) -> None:
    """Take `count` more values into a mean and, `channels` further on, a sum of squared deviations."""
    if had:
        gap, part = mean - load(found, left), count / (had + count)
        mean = load(found, left) + gap * part
        squares += load(found + channels, left) + gap * gap * (had * part)
    store(found, left, mean)
    store(found + channels, left, squares)


@kernel
def moments(task: Task, rows: int, channels: int, x: Floats, parts: Floats) -> None:
    start, stop = share(task, rows)
    for top in range(start, stop, BLOCK):
        count = min(BLOCK, stop - top)
        for j in range(0, channels, LANES):
            column, left = x + (top * channels + j), channels - j
            origin, gaps, squares = load(column, left), spread(0), spread(0)
            for i in range(count):
                gap = load(column + i * channels, left) - origin
                gaps, squares = gaps + gap, squares + gap * gap
            # Within so few rows the first is never far enough from the mean for this to cancel.
            offset = gaps * (1 / count)
            found = parts + (task.number * 2 * channels + j)
            _merge(found, channels, left, top - start, origin + offset, squares - gaps * offset, count)


@kernel
def _merge_parts(
    task: Task, rows: int, channels: int, parts: Floats, count: int, mean: Floats, variance: Floats
) -> None:
    for j in range(0, channels, LANES):
        left = channels - j
        for part in range(1, count):
            start, stop = rows * part // count, rows * (part + 1) // count
            found = parts + (part * 2 * channels + j)
            _merge(parts + j, channels, left, start, load(found, left), load(found + channels, left), stop - start)
        store(mean + j, left, load(parts + j, left))
        store(variance + j, left, relu(load(parts + (channels + j), left) * (1 / rows)))


@replaces_op
def channel_moments(x: Array) -> tuple[Array, Array]:
    x = channels_last(x)
    channels, rows = x.shape[1], x.size // x.shape[1]
    parts, mean, variance = empty((tasks_for(x.size, rows), 2, channels)), empty((channels,)), empty((channels,))
    moments(len(parts), rows, channels, x, parts)
    _merge_parts(1, rows, channels, parts, len(parts), mean, variance)
    return mean, variance


@kernel
def normalize(
    task: Task, rows: int, channels: int, norm: Affine, apart: int, rectify: bool, x: Floats, y: Floats
) -> None:
    start, stop = share(task, rows)
    for i in range(start * channels, stop * channels, channels):
        for j in range(0, channels, LANES):
            value = normalized(norm, load(x + (i + j), channels - j), task.number * apart + j, channels - j)
            store(y + (i + j), channels - j, relu(value) if rectify else value)


def _forward(x: Array, statistics: tuple[Array, Array, Array | None, Array | None], rectify: bool) -> Array:
    x = channels_last(x)
    channels, y = x.shape[1], empty_channels_last(x.shape)
    normalize(tasks_for(x.size), x.size // channels, channels, affine(channels, *statistics), 0, rectify, x, y)
    return y


@replaces_op
def batch_norm(x: Array, mean: Array, inverse_std: Array, weight: Array | None, bias: Array | None) -> Array:
    return _forward(x, (mean, inverse_std, weight, bias), False)


@replaces_op
def batch_norm_relu(x: Array, mean: Array, inverse_std: Array, weight: Array | None, bias: Array | None) -> Array:
    return _forward(x, (mean, inverse_std, weight, bias), True)


@replaces_op
def add_channel_bias(x: Array, bias: Array) -> Array:
    return _forward(x, (np.zeros_like(dense(bias)), np.ones_like(bias), None, bias), False)


@inline
def _passed(dy: Floats, y: Floats, at: int, left: int) -> Vector:
    """dy, or what the ReLU that gave y lets through of it."""
    return relu_backward(load(dy + at, left), load(y + at, left)) if given(y) else load(dy + at, left)


@kernel
def sum_rows(
    task: Task, rows: int, channels: int, dy: Floats, y: Floats, x: Floats, mean: Floats, apart: int, parts: Floats
) -> None:
    """Σ dy and, where x is given, Σ dy · (x − mean)."""
    sums = parts + task.number * 2 * channels
    clear(sums, 2 * channels)
    start, stop = share(task, rows)
    for top in range(start, stop, BLOCK):
        for j in range(0, channels, LANES):
            left, plain, weighted = channels - j, spread(0), spread(0)
            for at in range(top * channels + j, min(top + BLOCK, stop) * channels, channels):
                gradient = _passed(dy, y, at, left)
                plain += gradient
                if given(x):
                    weighted += gradient * (load(x + at, left) - load(mean + (task.number * apart + j), left))
            store(sums + j, left, load(sums + j, left) + plain)
            store(sums + (channels + j), left, load(sums + (channels + j), left) + weighted)


def _sums(dy: Array, y: Array | None, x: Array | None, mean: Array | None) -> Array:
    channels = dy.shape[1]
    parts = empty((tasks_for(dy.size), 2, channels))
    sum_rows(len(parts), dy.size // channels, channels, dy, y, x, mean, 0, parts)
    return sum_parts(parts)


@replaces_op
def channel_sum(dy: Array) -> Array:
    return _sums(channels_last(dy), None, None, None)[0]


def slopes_from(
    sums: Array, count: int, norm: Affine, inverse_std: Array, from_batch: bool
) -> tuple[Slopes, Array, Array]:
    """The coefficients of dx, then dweight and dbias, from the two sums over `count` values of each channel."""
    found = empty((3, len(norm.scale)))
    _slopes(1, len(norm.scale), sums, norm.scale, dense(inverse_std), -1 / count, found)
    dweight, stretch, shift = found
    return Slopes(norm.mean, norm.scale, *((stretch, shift) if from_batch else (None, None))), dweight, sums[0]


@kernel
def _slopes(
    task: Task, size: int, sums: Floats, scale: Floats, inverse_std: Floats, each: float, found: Floats
) -> None:
    for c in range(size):
        found[c] = sums[size + c] * inverse_std[c]
        found[size + c] = scale[c] * each * found[c] * inverse_std[c]
        found[2 * size + c] = scale[c] * each * sums[c]


@inline
def through_statistics(slopes: Slopes, x: Floats, j: int, left: int) -> Vector:
    """The part of dx that comes of the statistics' depending on x."""
    if not given(slopes.slope):
        return spread(0)
    return (load(x, left) - load(slopes.mean + j, left)) * load(slopes.slope + j, left) + load(slopes.shift + j, left)


@kernel
def input_gradient(
    task: Task, rows: int, channels: int, slopes: Slopes, apart: int, dy: Floats, y: Floats, x: Floats, dx: Floats
) -> None:
    start, stop = share(task, rows)
    for i in range(start * channels, stop * channels, channels):
        for j in range(0, channels, LANES):
            left, own = channels - j, task.number * apart + j
            direct = _passed(dy, y, i + j, left) * load(slopes.scale + own, left)
            store(dx + (i + j), left, direct + through_statistics(slopes, x + (i + j), own, left))


@replaces_op
def batch_norm_relu_backward(
    dy: Array, y: Array | None, x: Array, mean: Array, inverse_std: Array, weight: Array | None, from_batch: bool
) -> tuple[Array, Array, Array]:
    x = channels_last(x)
    dy, y = channels_last(dy, x.shape), None if y is None else channels_last(y, x.shape)
    channels, rows, dx = x.shape[1], x.size // x.shape[1], empty_channels_last(x.shape)
    norm = affine(channels, mean, inverse_std, weight, None)
    slopes, dweight, dbias = slopes_from(_sums(dy, y, x, norm.mean), rows, norm, inverse_std, from_batch)
    input_gradient(tasks_for(x.size), rows, channels, slopes, 0, dy, y, x, dx)
    return dx, dweight, dbias


@replaces_op
def batch_norm_backward(
    dy: Array, x: Array, mean: Array, inverse_std: Array, weight: Array | None, from_batch: bool
) -> tuple[Array, Array, Array]:
    return batch_norm_relu_backward(dy, None, x, mean, inverse_std, weight, from_batch)
