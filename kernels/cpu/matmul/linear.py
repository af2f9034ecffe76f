"""The dense layer. The bias starts the tile's sums, and the activation follows while the block is still in cache.

Backward is one job, in which each task takes its share of dx, of dweight and of dbias.
"""

import functools
from math import prod
from typing import NamedTuple

from numpy import ndarray

from ... import host
from ..elementwise import activate, pass_back
from ..layout import Shape, checked, dense, expect, replaces_op, sum_parts
from ..runtime.compiling import inline
from ..runtime.launch import Task, kernel, share, tasks_for
from ..runtime.memory import Array, empty
from ..runtime.pointers import FLOATS, Floats, given, moved, nothing, on_stack
from ..runtime.target import LANES
from ..simd.copying import add_to, clear, transpose
from ..simd.functions import ACTIVATIONS, IDENTITY, TANH
from ..simd.vectors import load, store
from .few_rows import FEW_ROWS, few_rows_product
from .product import DEPTH, HEIGHT, BlockGrid, block_of, grid_for, product

SOME_ROWS = 32  # up to here, packing the weight would cost more than packing x
SMALL_WEIGHT = 1 << 17  # floats

_new_turned = on_stack(FLOATS, HEIGHT * SOME_ROWS)


@kernel
def _forward(
    task: Task,
    grid: BlockGrid,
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
        few_rows_product(x, weight + left * depth, start, z + corner, height, width, depth, grid.columns)
    elif by_rows and height <= SOME_ROWS and width >= 2 * height:
        _turned_product(x, weight + left * depth, start, z + corner, height, width, depth, grid.columns)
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
def _turned_product(
    x: Floats, weight: Floats, bias: Floats, z: Floats, rows: int, columns: int, depth: int, z_row: int
) -> None:
    """zᵀ = weight · xᵀ, which reads the weight where it lies and packs the smaller x."""
    turned = _new_turned()
    for left in range(0, columns, HEIGHT):
        width = min(HEIGHT, columns - left)
        product(width, rows, depth, weight + left * depth, depth, 1, x, 1, depth, turned, SOME_ROWS, nothing(), False)
        transpose(turned, SOME_ROWS, z + left, z_row, width, rows)
    for i in range(rows if given(bias) else 0):
        add_to(z + i * z_row, bias, columns)


def _weight(weight: Array) -> tuple[Array, bool]:
    """The weight as it lies, by rows or by columns: `x @ w` on the tape arrives as a transposed view."""
    return (checked(weight), False) if isinstance(weight, ndarray) and weight.flags.fnc else (dense(weight), True)


@functools.lru_cache(maxsize=1024)
def _forward_plan(x_shape: Shape, weight_shape: Shape, threads: int) -> tuple[BlockGrid, int, Shape, Shape]:
    """The blocks, the depth of the product, and the shapes of the bias and of y."""
    expect(len(weight_shape) == 2 and x_shape[-1:] == weight_shape[1:])
    (columns, depth), lead = weight_shape, x_shape[:-1]
    return grid_for(prod(lead), columns, depth, threads), depth, (columns,), (*lead, columns)


def _run(x: Array, weight: Array, bias: Array | None, kind: int) -> tuple[Array, Array]:
    x, (weight, by_rows) = dense(x), _weight(weight)
    grid, depth, bias_shape, y_shape = _forward_plan(x.shape, weight.shape, host.threads)
    z = empty(y_shape)
    y = z if kind <= TANH else empty(y_shape)  # the derivative of the others needs z
    _forward(grid.tasks, grid, depth, x, weight, by_rows, None if bias is None else dense(bias, bias_shape), z, kind, y)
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
    dx: BlockGrid
    dweight: BlockGrid
    parts: int  # runs of rows, each with a dweight and a dbias of its own


@functools.lru_cache(maxsize=1024)
def _backward_plan(
    x_shape: Shape, weight_shape: Shape, need_dx: bool, threads: int
) -> tuple[Backward, int, Shape, Shape, int]:
    """The blocks, the number of tasks, the shapes of dy and of the parts, and where a part's dbias starts."""
    y_shape = _forward_plan(x_shape, weight_shape, threads)[3]
    rows, (outputs, inputs) = prod(x_shape[:-1]), weight_shape
    # A small weight has too few blocks to go round, so there the sum over the rows is cut into parts.
    small = threads > 1 and inputs * outputs <= SMALL_WEIGHT
    parts = max(1, min(rows // DEPTH, 2 * threads) // threads * threads) if small else 1
    dx = grid_for(rows, inputs, outputs, threads)
    dweight = grid_for(outputs, inputs, rows, threads if parts == 1 else 1)
    tasks = max(dx.tasks * need_dx, parts * dweight.tasks)
    return Backward(dx, dweight, parts), tasks, y_shape, (parts * outputs * (inputs + 1),), outputs * inputs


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
def linear_activation_backward(
    dy: Array, kept: Array, x: Array, weight: Array, activation: str, need_dx: bool
) -> tuple[Array | None, Array, Array]:
    kept = dense(kept)
    dz = empty(shape := kept.shape)
    pass_back(tasks_for(2 * dz.size), ACTIVATIONS[activation], dense(dy, shape), kept, dz, dz.size)
    return linear_backward(dz, x, weight, need_dx)


@replaces_op
def linear_backward(dy: Array, x: Array, weight: Array, need_dx: bool = True) -> tuple[Array | None, Array, Array]:
    x, (weight, by_rows) = dense(x), _weight(weight)
    plan, tasks, y_shape, room, middle = _backward_plan(x.shape, weight.shape, need_dx, host.threads)
    dx, found = empty(x.shape) if need_dx else None, empty(room)
    _backward(tasks, plan, dense(dy, y_shape), x, weight, by_rows, dx, found)
    if plan.parts > 1:
        found = sum_parts(found.reshape(plan.parts, -1))
    return dx, found[:middle].reshape(weight.shape), found[middle:]
