"""Optimizer steps: one job for all the parameters of a model, and one pass over each weight and its state."""

import math
from typing import Any

import numpy as np

from ..layout import Declined, dense, replaces_op
from ..runtime.capture import holds, on_host
from ..runtime.launch import Task, kernel, share_vectors, tasks_for
from ..runtime.memory import FLOAT, Array
from ..runtime.pointers import Arrays, Doubles, Indices, array_at, given
from ..runtime.target import LANES
from ..simd.functions import relu
from ..simd.vectors import load, spread, sqrt, store, total
from .parameters import RATE, STEP, FlatParameters, as_flat, entry, slice_of

_COST = 4  # simple operations a weight


@kernel
def _sgd(
    task: Task, p: FlatParameters, velocities: Arrays, momentum: float, dampening: float, decay: float, nesterov: bool
) -> None:
    offset = 0
    for tensor in range(p.tensors):
        start, stop, offset = slice_of(task, p, tensor, offset)
        weight, grad, velocity = array_at(p.weights, tensor), array_at(p.grads, tensor), array_at(velocities, tensor)
        lr, begun = entry(p, RATE, tensor), entry(p, STEP, tensor) > 1
        for j in range(start, stop, LANES):
            w, g = load(weight + j, stop - j), load(grad + j, stop - j)
            g = g + decay * w if decay else g
            if given(velocity):
                v = momentum * load(velocity + j, stop - j) + (1 - dampening) * g if begun else g
                store(velocity + j, stop - j, v)
                g = g + momentum * v if nesterov else v
            store(weight + j, stop - j, w - lr * g)


@replaces_op
def sgd_step(
    weights: list[Array],
    grads: list[Array],
    velocities: list[Array] | None,
    lrs: list[float],
    steps: list[int],
    momentum: float,
    dampening: float,
    weight_decay: float,
    nesterov: bool,
) -> None:
    p = as_flat(weights, grads, lrs, steps, velocities)
    _sgd(tasks_for(_COST * p.size), p, _frozen(velocities), momentum, dampening, weight_decay, nesterov)


@kernel
def _adam(
    task: Task,
    p: FlatParameters,
    means: Arrays,
    squares: Arrays,
    beta1: float,
    beta2: float,
    eps: float,
    decay: float,
    decoupled: bool,
) -> None:
    offset = 0
    for tensor in range(p.tensors):
        start, stop, offset = slice_of(task, p, tensor, offset)
        if start == stop:
            continue
        weight, grad = array_at(p.weights, tensor), array_at(p.grads, tensor)
        mean, square = array_at(means, tensor), array_at(squares, tensor)
        lr, step = entry(p, RATE, tensor), entry(p, STEP, tensor)
        rate, correction = lr / (1 - beta1**step), (1 - beta2**step) ** -0.5
        for j in range(start, stop, LANES):
            w, g = load(weight + j, stop - j), load(grad + j, stop - j)
            if decay:
                w, g = (w - lr * decay * w, g) if decoupled else (w, g + decay * w)
            m = beta1 * load(mean + j, stop - j) + (1 - beta1) * g
            v = beta2 * load(square + j, stop - j) + (1 - beta2) * (g * g)
            store(mean + j, stop - j, m)
            store(square + j, stop - j, v)
            store(weight + j, stop - j, w - rate * m / (sqrt(v) * correction + eps))


@replaces_op
def adam_step(
    weights: list[Array],
    grads: list[Array],
    means: list[Array],
    squares: list[Array],
    lrs: list[float],
    steps: list[int],
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    decoupled: bool,
) -> None:
    p = as_flat(weights, grads, lrs, steps, means, squares)
    _adam(tasks_for(_COST * p.size), p, tuple(means), tuple(squares), beta1, beta2, eps, weight_decay, decoupled)


@kernel
def _rmsprop(
    task: Task,
    p: FlatParameters,
    squares: Arrays,
    means: Arrays,
    velocities: Arrays,
    alpha: float,
    eps: float,
    decay: float,
    momentum: float,
) -> None:
    offset = 0
    for tensor in range(p.tensors):
        start, stop, offset = slice_of(task, p, tensor, offset)
        weight, grad, lr = array_at(p.weights, tensor), array_at(p.grads, tensor), entry(p, RATE, tensor)
        square, mean, velocity = array_at(squares, tensor), array_at(means, tensor), array_at(velocities, tensor)
        for j in range(start, stop, LANES):
            w, g = load(weight + j, stop - j), load(grad + j, stop - j)
            g = g + decay * w if decay else g
            v = alpha * load(square + j, stop - j) + (1 - alpha) * (g * g)
            store(square + j, stop - j, v)
            if given(mean):
                m = alpha * load(mean + j, stop - j) + (1 - alpha) * g
                store(mean + j, stop - j, m)
                v = relu(v - m * m)
            direction = g / (sqrt(v) + eps)
            if given(velocity):
                direction += momentum * load(velocity + j, stop - j)
                store(velocity + j, stop - j, direction)
            store(weight + j, stop - j, w - lr * direction)


@replaces_op
def rmsprop_step(
    weights: list[Array],
    grads: list[Array],
    squares: list[Array],
    means: list[Array] | None,
    velocities: list[Array] | None,
    lrs: list[float],
    alpha: float,
    eps: float,
    weight_decay: float,
    momentum: float,
) -> None:
    p = as_flat(weights, grads, lrs, [0] * len(lrs), squares, means, velocities)
    states = tuple(squares), _frozen(means), _frozen(velocities)
    _rmsprop(tasks_for(_COST * p.size), p, *states, alpha, eps, weight_decay, momentum)


def _frozen(arrays: list[Array] | None) -> tuple[Array, ...] | None:
    return None if arrays is None else tuple(arrays)


@kernel
def _squares(task: Task, arrays: Arrays, sizes: Indices, count: int, parts: Doubles) -> None:
    result = 0.0
    for tensor in range(count):
        x = array_at(arrays, tensor)
        start, stop = share_vectors(task, sizes[tensor])
        for block in range(start, stop, 64 * LANES):  # short float32 sums, added up in float64
            sums = spread(0)
            for j in range(block, min(block + 64 * LANES, stop), LANES):
                sums += load(x + j, stop - j) * load(x + j, stop - j)
            result += total(sums)
    parts[task.number] = result


@replaces_op
def squared_norm(arrays: list[Array]) -> Any:
    return on_host(_add_up, _sum_squares(arrays))


def _sum_squares(arrays: list[Array]) -> Array:
    """Each task's part of the sum."""
    ready = tuple(map(dense, arrays))
    sizes = [x.size for x in ready]
    parts = np.empty(tasks_for(sum(sizes)))
    _squares(len(parts), ready, np.array(sizes, np.int64), len(ready), parts)
    return parts


def _add_up(parts: Array) -> Any:
    result = np.float64(sum(parts.tolist()))
    if not 1e-20 < result < np.inf:  # squares that left float32's range: the reference takes them in float64
        raise Declined
    return result


def require_finite(loss: Any, arrays: Any) -> Any:
    """None if all is finite. The rest, such as squares that overflow, is left to the reference."""
    if not arrays or not all(x.dtype == FLOAT and x.size for x in arrays):
        return NotImplemented
    return None if holds(_are_finite, loss, _sum_squares(arrays)) else NotImplemented


def _are_finite(loss: Any, parts: Array) -> bool:
    return math.isfinite(sum(parts.tolist()) + float(loss))
