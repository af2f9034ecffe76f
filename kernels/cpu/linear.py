"""The dense layer. The bias starts the tile's sums, and the activation follows while the block is still in cache.

Backward is one job, in which each task takes its share of dx, of dweight and of dbias.
"""

import functools
from typing import NamedTuple

from .. import host
from .compiling import inline
from .copying import clear
from .elementwise import activate
from .functions import ACTIVATIONS, IDENTITY, TANH
from .launch import Task, kernel, share
from .layout import Declined, checked, dense, optional, replaces_op, sum_parts
from .memory import Array, empty
from .pointers import Floats, given, moved, nothing
from .product import DEPTH, Grid, block_of, grid_for, product
from .target import LANES
from .vectors import load, spread, store, total

FEW_ROWS = 3  # up to here, packing the weight would cost more than the product
SMALL_WEIGHT = 1 << 17  # floats


@kernel
def _forward(
    task: Task,
    grid: Grid,
    depth: int,
    x: Floats,
    weight: Floats,
    by_rows: bool,
    bias: Floats,
    z: Floats,
    kind: int,
    y: Floats,
) -> None:
    top, left, height, width = block_of(grid, task.number)
    x, start, corner = x + top * depth, moved(bias, left), top * grid.columns + left
    if by_rows and height <= FEW_ROWS:
        _dot_rows(x, weight + left * depth, start, z + corner, height, width, depth, grid.columns)
    else:
        step, column = (1, depth) if by_rows else (grid.columns, 1)
        product(
            height,
            width,
            depth,
            x,
            depth,
            1,
            weight + left * column,
            step,
            column,
            z + corner,
            grid.columns,
            start,
            False,
        )
    if kind != IDENTITY:
        runs, length = (1, height * width) if width == grid.columns else (height, width)
        for i in range(runs):
            activate(kind, z + (corner + i * grid.columns), y + (corner + i * grid.columns), length)


@inline
def _dot_rows(
    x: Floats, weight: Floats, bias: Floats, z: Floats, rows: int, columns: int, depth: int, z_row: int
) -> None:
    for j in range(columns):
        for i in range(rows):
            sums = spread(0)
            for k in range(0, depth, LANES):
                sums += load(x + (i * depth + k), depth - k) * load(weight + (j * depth + k), depth - k)
            z[i * z_row + j] = total(sums) + (bias[j] if given(bias) else 0)


def _weight(weight: Array) -> tuple[Array, bool]:
    """The weight as it lies, by rows or by columns: `x @ w` on the tape arrives as a transposed view."""
    if checked(weight).ndim != 2:
        raise Declined
    flags = weight.flags
    return (weight, True) if flags.c_contiguous else (weight, False) if flags.f_contiguous else (dense(weight), True)


def _run(x: Array, weight: Array, bias: Array | None, kind: int) -> tuple[Array, Array]:
    weight, by_rows = _weight(weight)
    columns, depth = weight.shape
    x = dense(x)
    if x.shape[-1:] != (depth,):
        raise Declined
    z = empty((*x.shape[:-1], columns))
    y = z if kind <= TANH else empty(z.shape)  # the derivative of the others needs z
    grid = grid_for(x.size // depth, columns, depth, host.threads)
    _forward(grid.tasks, grid, depth, x, weight, by_rows, optional(bias, (columns,)), z, kind, y)
    return y, z


@replaces_op
def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    return _run(x, weight, bias, IDENTITY)[0]


@replaces_op
def linear_activation(x: Array, weight: Array, bias: Array | None, activation: str) -> tuple[Array, Array]:
    return _run(x, weight, bias, ACTIVATIONS[activation])


@inline
def _sum_rows(x: Floats, x_row: int, rows: int, columns: int, sums: Floats) -> None:
    clear(sums, columns)
    for top in range(0, rows, 8):
        for j in range(0, columns, LANES):
            value = load(sums + j, columns - j)
            for i in range(top, min(top + 8, rows)):
                value += load(x + (i * x_row + j), columns - j)
            store(sums + j, columns - j, value)


class Backward(NamedTuple):
    dx: Grid
    dweight: Grid
    parts: int  # runs of rows, each with a dweight and a dbias of its own


@functools.lru_cache(maxsize=1024)
def _plan(rows: int, inputs: int, outputs: int, threads: int) -> Backward:
    """A small weight has too few blocks to go round, so there the sum over the rows is cut into parts."""
    parts = min(rows // DEPTH, 2 * threads) // threads * threads if inputs * outputs <= SMALL_WEIGHT else 0
    if threads == 1 or not parts:
        return Backward(grid_for(rows, inputs, outputs, threads), grid_for(outputs, inputs, rows, threads), 1)
    return Backward(grid_for(rows, inputs, outputs, threads), grid_for(outputs, inputs, rows, 1), parts)


@kernel
def _backward(
    task: Task, plan: Backward, dy: Floats, x: Floats, weight: Floats, by_rows: bool, dx: Floats, found: Floats
) -> None:
    rows, outputs, inputs = plan.dx.rows, plan.dweight.rows, plan.dweight.columns
    # Both kinds of block are dealt out evenly, so that a thread's rows of dx are those that it knows already.
    start, stop = share(task, plan.dx.tasks if given(dx) else 0)
    for block in range(start, stop):
        top, left, height, width = block_of(plan.dx, block)
        step, column = (inputs, 1) if by_rows else (1, outputs)
        a, b, c = dy + top * outputs, weight + left * column, dx + (top * inputs + left)
        product(height, width, outputs, a, outputs, 1, b, step, column, c, inputs, nothing(), False)
    start, stop = share(task, plan.parts * plan.dweight.tasks)
    for block in range(start, stop):
        part = block // plan.dweight.tasks
        top, left, height, width = block_of(plan.dweight, block % plan.dweight.tasks)
        first, last = rows * part // plan.parts, rows * (part + 1) // plan.parts
        dweight = found + part * outputs * (inputs + 1)
        a, b, c = dy + (first * outputs + top), x + (first * inputs + left), dweight + (top * inputs + left)
        product(height, width, last - first, a, 1, outputs, b, inputs, 1, c, inputs, nothing(), False)
        if left == 0:
            _sum_rows(a, outputs, last - first, height, dweight + (outputs * inputs + top))


@replaces_op
def linear_backward(dy: Array, x: Array, weight: Array, need_dx: bool = True) -> tuple[Array | None, Array, Array]:
    weight, by_rows = _weight(weight)
    outputs, inputs = weight.shape
    x = dense(x)
    if x.shape[-1:] != (inputs,):
        raise Declined
    dy = dense(dy, (*x.shape[:-1], outputs))
    plan = _plan(x.size // inputs, inputs, outputs, host.threads)
    dx, found = empty(x.shape) if need_dx else None, empty((plan.parts, weight.size + outputs))
    tasks = max(plan.dx.tasks * need_dx, plan.parts * plan.dweight.tasks)
    _backward(tasks, plan, dy, x, weight, by_rows, dx, found)
    found = sum_parts(found)
    return dx, found[:-outputs].reshape(outputs, inputs), found[-outputs:]
