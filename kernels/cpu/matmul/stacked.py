"""Stacks of matrix products, as in attention written by hand. Each matrix is read where it lies, transposed or not."""

from math import prod
from typing import NamedTuple

import numpy as np

from ... import host
from ..layout import Declined, Shape, checked, dense, expect, replaces_op
from ..runtime.launch import Task, kernel, share, tasks_for
from ..runtime.memory import Array, empty
from ..runtime.pointers import Floats, Indices, nothing
from .product import BlockGrid, block_of, grid_for, product


class Stack(NamedTuple):
    data: Floats
    starts: Indices  # of each matrix
    row: int
    column: int


def _stack(x: Array, lead: Shape) -> Stack:
    if 4 not in x.strides[-2:] or not x.flags.aligned:
        x = dense(x)
    starts, missing = np.zeros(1, np.int64), len(lead) + 2 - x.ndim
    for axis, size in enumerate(lead):
        stride = x.strides[axis - missing] // 4 if axis >= missing and x.shape[axis - missing] > 1 else 0
        starts = (starts[:, None] + np.arange(size) * stride).ravel()
    row, column = (stride // 4 for stride in x.strides[-2:])
    # The stride along an axis of length 1 may be anything, and `pack` needs one of the two to be 1.
    return Stack(x, starts, row if x.shape[-2] > 1 else 1, column if x.shape[-1] > 1 else 1)


@kernel
def _multiply(task: Task, count: int, grid: BlockGrid, depth: int, a: Stack, b: Stack, c: Floats) -> None:
    start, stop = share(task, count * grid.tasks)
    for number in range(start, stop):
        matrix = number // grid.tasks
        top, left, height, width = block_of(grid, number % grid.tasks)
        rows, columns = a.data + (a.starts[matrix] + top * a.row), b.data + (b.starts[matrix] + left * b.column)
        target = c + ((matrix * grid.rows + top) * grid.columns + left)
        product(
            height,
            width,
            depth,
            rows,
            a.row,
            a.column,
            columns,
            b.row,
            b.column,
            target,
            grid.columns,
            nothing(),
            False,
        )


@replaces_op
def stacked_matmul(a: Array, b: Array) -> Array:
    expect(min(checked(a).ndim, checked(b).ndim) >= 2 and a.shape[-1] == b.shape[-2])
    try:
        lead = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise Declined from None
    count, (rows, depth), columns = prod(lead), a.shape[-2:], b.shape[-1]
    c = empty((*lead, rows, columns))
    grid = grid_for(rows, columns, depth, host.threads if count < 2 * host.threads else 1)
    _multiply(
        tasks_for(c.size * depth // 8, count * grid.tasks), count, grid, depth, _stack(a, lead), _stack(b, lead), c
    )
    return c
