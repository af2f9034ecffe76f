"""A batch of matrix products whose A and C are placed by tables: what all three passes of a convolution come to."""

from typing import NamedTuple

import numpy as np

from ... import host
from ..runtime.compiling import inline
from ..runtime.launch import TASKS_A_THREAD, Task, kernel, share
from ..runtime.memory import Array
from ..runtime.pointers import Floats, Indices, moved
from .product import (
    LEAST_PRODUCTS,
    BlockGrid,
    block_of,
    even_depth,
    grid_for,
    new_offsets,
    new_panel,
    pack,
    packing_pays,
)
from .tile import COLUMNS, multiply

LONG_SUM = 512
_ORIGIN = np.zeros(1, np.int64)


class Offsets(NamedTuple):
    """Entry i lies at table[i % period] + i // period · jump: a table for one image serves the whole batch."""

    table: Indices
    period: int
    jump: int


def each_image(table: Array, image_size: int = 0) -> Offsets:
    return Offsets(table, len(table), image_size)


def evenly(stride: int) -> Offsets:
    return Offsets(_ORIGIN, 1, stride)


class Left(NamedTuple):
    """A[i, k] of group g is data[rows[i] + steps[k] + g · group]."""

    data: Floats
    rows: Offsets
    steps: Offsets
    group: int


class Right(NamedTuple):
    """B[k, j] of group g is data[k · step + j · column + g · group]. `step` or `column` is 1."""

    data: Floats
    step: int
    column: int
    group: int


class Result(NamedTuple):
    """C[i, j] of group g is data[rows[i] + g · columns + j]. Part p of the sum over k goes p · part further on."""

    data: Floats
    rows: Offsets
    part: int


def gathered_product(
    a: Left, b: Right, c: Result, bias: Array | None, sizes: tuple[int, int, int], groups: int, parts: int = 1
) -> None:
    """C = A · B + bias for each group. `sizes` holds the rows, the columns and the depth."""
    rows, columns, depth = sizes
    threads = host.threads
    # In a long sum, A outgrows the cache. The panels of a wide block read each piece of it while it is still there.
    wide = depth // parts >= LONG_SUM and rows * columns * (depth // parts) >= 2 * LEAST_PRODUCTS
    grid = grid_for(rows, columns, depth // parts, threads if groups * parts < threads else 1, whole=wide)
    blocks, worthwhile = grid.tasks * groups * parts, rows * max(columns, 16) * depth * groups // LEAST_PRODUCTS
    _run(max(1, min(blocks, worthwhile, 2 * TASKS_A_THREAD * threads)), grid, depth, groups, parts, a, b, c, bias)


@inline
def _fill(offsets: Offsets, start: int, count: int, target: Indices) -> None:
    if offsets.period == 1:
        for i in range(count):
            target[i] = offsets.table[0] + (start + i) * offsets.jump
        return
    base, within, done = start // offsets.period * offsets.jump, start % offsets.period, 0
    while done < count:
        run = min(count - done, offsets.period - within)
        for i in range(run):
            target[done + i] = base + offsets.table[within + i]
        base, within, done = base + offsets.jump, 0, done + run


@kernel
def _run(
    task: Task, grid: BlockGrid, depth: int, groups: int, parts: int, a: Left, b: Right, c: Result, bias: Floats
) -> None:
    panel, a_rows, a_steps, c_rows = new_panel(), new_offsets(), new_offsets(), new_offsets()
    start, stop = share(task, parts * grid.tasks * groups)
    for number in range(start, stop):
        part, group = number // (grid.tasks * groups), number % groups
        top, left, height, width = block_of(grid, number // groups % grid.tasks)
        _fill(a.rows, top, height, a_rows)
        _fill(c.rows, top, height, c_rows)
        first, last = depth * part // parts, depth * (part + 1) // parts
        left_data, step = a.data + group * a.group, even_depth(last - first)
        for k in range(first, last, step):
            steps = min(step, last - k)
            _fill(a.steps, k, steps, a_steps)
            for j in range(left, left + width, COLUMNS):
                columns, column = min(COLUMNS, left + width - j), group * grid.columns + j
                source, source_step = b.data + (group * b.group + k * b.step + j * b.column), b.step
                if packing_pays(height, columns, steps, b.step, b.column):
                    pack(source, b.step, b.column, steps, columns, panel)
                    source, source_step = panel, COLUMNS
                target, shift, more = c.data + (part * c.part + column), moved(bias, column), k > first
                multiply(
                    height, columns, steps, left_data, a_rows, a_steps, source, source_step, target, c_rows, shift, more
                )
