"""LayerNorm and RMSNorm, which is LayerNorm with no mean taken off. A row stays in cache for all its passes."""

import math

from ..layout import dense, expect, optional, replaces_op, sum_parts
from ..runtime.launch import Task, kernel, share, tasks_for
from ..runtime.memory import Array, empty
from ..runtime.pointers import Floats, given
from ..runtime.target import LANES
from ..simd.copying import clear
from ..simd.vectors import first, load, spread, store, total, where


@kernel
def _forward(
    task: Task,
    rows: int,
    size: int,
    x: Floats,
    weight: Floats,
    bias: Floats,
    eps: float,
    y: Floats,
    means: Floats,
    inverse_stds: Floats,
) -> None:
    start, stop = share(task, rows)
    for i in range(start, stop):
        row, mean, squares = x + i * size, 0.0, spread(0)
        if given(means):
            sums = spread(0)  # of the distances from the first number, which stay small where the numbers are not
            for j in range(0, size, LANES):
                sums += where(first(size - j), load(row + j, size - j) - row[0], 0)
            mean = means[i] = row[0] + total(sums) / size
        for j in range(0, size, LANES):
            gap = where(first(size - j), load(row + j, size - j) - mean, 0)
            squares += gap * gap
        inverse_std = inverse_stds[i] = 1 / math.sqrt(total(squares) / size + eps)
        for j in range(0, size, LANES):
            value = (load(row + j, size - j) - mean) * inverse_std
            value = value * load(weight + j, size - j) if given(weight) else value
            store(y + (i * size + j), size - j, value + load(bias + j, size - j) if given(bias) else value)


@kernel
def _backward(
    task: Task,
    rows: int,
    size: int,
    dy: Floats,
    x: Floats,
    means: Floats,
    inverse_stds: Floats,
    weight: Floats,
    dx: Floats,
    parts: Floats,
) -> None:
    dweight, dbias = parts + task.number * 2 * size, parts + (task.number * 2 + 1) * size
    clear(dweight, 2 * size)
    start, stop = share(task, rows)
    for i in range(start, stop):
        mean, inverse_std = spread(means[i] if given(means) else 0), inverse_stds[i]
        plain, weighted = spread(0), spread(0)
        for j in range(0, size, LANES):
            at, left = i * size + j, size - j
            gradient, normalized = load(dy + at, left), (load(x + at, left) - mean) * inverse_std
            store(dweight + j, left, load(dweight + j, left) + gradient * normalized)
            store(dbias + j, left, load(dbias + j, left) + gradient)
            gradient = gradient * load(weight + j, left) if given(weight) else gradient
            plain, weighted = plain + gradient, weighted + gradient * normalized
        shift, stretch = total(plain) / size if given(means) else 0.0, total(weighted) / size
        for j in range(0, size, LANES):
            at, left = i * size + j, size - j
            gradient = load(dy + at, left) * load(weight + j, left) if given(weight) else load(dy + at, left)
            store(dx + at, left, (gradient - shift - (load(x + at, left) - mean) * inverse_std * stretch) * inverse_std)


def _normalize(
    x: Array, weight: Array | None, bias: Array | None, eps: float, mean: Array | None
) -> tuple[Array, Array]:
    x = dense(x)
    expect(x.ndim)
    size, y, inverse_std = x.shape[-1], empty(x.shape), empty(x.shape[:-1])
    weight, bias = optional(weight, (size,)), optional(bias, (size,))
    _forward(tasks_for(3 * x.size), inverse_std.size, size, x, weight, bias, eps, y, mean, inverse_std)
    return y, inverse_std


def _gradients(
    dy: Array, x: Array, mean: Array | None, inverse_std: Array, weight: Array | None
) -> tuple[Array, Array, Array]:
    x = dense(x)
    expect(x.ndim)
    size, dx = x.shape[-1], empty(x.shape)
    rows, dy, weight = x.size // size, dense(dy, x.shape), optional(weight, (size,))
    mean, inverse_std = optional(mean, x.shape[:-1]), dense(inverse_std, x.shape[:-1])
    parts = empty((tasks_for(3 * x.size, rows), 2, size))
    _backward(len(parts), rows, size, dy, x, mean, inverse_std, weight, dx, parts)
    dweight, dbias = sum_parts(parts)
    return dx, dweight, dbias


@replaces_op
def layer_norm(x: Array, weight: Array | None, bias: Array | None, eps: float) -> tuple[Array, Array, Array]:
    mean = empty(x.shape[:-1])
    y, inverse_std = _normalize(x, weight, bias, eps, mean)
    return y, mean, inverse_std


@replaces_op
def layer_norm_backward(
    dy: Array, x: Array, mean: Array, inverse_std: Array, weight: Array | None
) -> tuple[Array, Array, Array]:
    return _gradients(dy, x, mean, inverse_std, weight)


@replaces_op
def rms_norm(x: Array, weight: Array | None, eps: float) -> tuple[Array, Array]:
    return _normalize(x, weight, None, eps, None)


@replaces_op
def rms_norm_backward(dy: Array, x: Array, inverse_rms: Array, weight: Array | None) -> tuple[Array, Array]:
    return _gradients(dy, x, None, inverse_rms, weight)[:2]
