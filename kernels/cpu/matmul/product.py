"""Matrix products on the register tile.

B is cut into panels as wide as the tile and DEPTH rows deep. Each panel is first packed, that is, copied so that
its rows are contiguous, which also transposes it where need be. It then stays in the first-level cache while a block
of rows of A passes by, and that block stays in the second level for the next panel.
"""

import functools
from typing import NamedTuple

from ..runtime.compiling import inline, routine
from ..runtime.launch import TASKS_A_THREAD
from ..runtime.pointers import FLOATS, INDICES, Floats, aligned, allocate, free, given, moved, nothing, on_stack
from ..runtime.target import LANES
from ..simd.copying import copy, transpose
from .tile import COLUMNS, multiply

DEPTH = 256  # rows of B in a packed panel
HEIGHT = 264  # rows of C that one packing serves at the most; a multiple of every tile's height
WIDTH = 256  # columns of C in one block at the most
CROWDED = 512  # steps of A that lie a multiple of this apart compete for a few sets of the cache, so A is packed too
BLOCK_ROW = DEPTH + 16
NEAR = 4096  # floats; rows of B that all lie within so many stay in the first-level cache as they are
LEAST_PRODUCTS = 150_000  # multiplications that make a task worth handing to another core

new_panel = on_stack(FLOATS, DEPTH * COLUMNS)
new_offsets = on_stack(INDICES, max(DEPTH, HEIGHT))


@inline
def ceil_div(size: int, part: int) -> int:
    return (size + part - 1) // part


@inline
def even_depth(depth: int) -> int:
    """The depth of equal panels, so that no short one is left over."""
    return ceil_div(depth, ceil_div(depth, DEPTH))


@inline
def packing_pays(rows: int, columns: int, depth: int, b_step: int, b_column: int) -> bool:
    """B is read in place where its rows are whole vectors, and lie close together or are read just once or twice."""
    return b_column != 1 or columns % LANES != 0 or (rows > 12 and b_step > COLUMNS and b_step * depth > NEAR)


@routine
def pack(b: Floats, b_step: int, b_column: int, depth: int, columns: int, panel: Floats) -> None:
    """panel[k · COLUMNS + j] = b[k · b_step + j · b_column], where one of the two strides is 1."""
    if b_column == 1:
        for k in range(depth):
            copy(b + k * b_step, panel + k * COLUMNS, columns)
    else:
        transpose(b, b_column, panel, COLUMNS, columns, depth)


@routine
def panel_product(
    rows: int,
    columns: int,
    depth: int,
    a: Floats,
    a_row: int,
    a_step: int,
    b: Floats,
    b_step: int,
    c: Floats,
    c_row: int,
    bias: Floats,
    accumulate: bool,
) -> None:
    """`multiply` for an A and a C with even strides, and at most DEPTH steps."""
    a_rows, a_steps, c_rows = new_offsets(), new_offsets(), new_offsets()
    for k in range(depth):
        a_steps[k] = k * a_step
    for i in range(min(rows, HEIGHT)):
        a_rows[i], c_rows[i] = i * a_row, i * c_row
    for top in range(0, rows, HEIGHT):
        height, a_top, c_top = min(HEIGHT, rows - top), a + top * a_row, c + top * c_row
        multiply(height, columns, depth, a_top, a_rows, a_steps, b, b_step, c_top, c_rows, bias, accumulate)


@routine
def product(
    rows: int,
    columns: int,
    depth: int,
    a: Floats,
    a_row: int,
    a_step: int,
    b: Floats,
    b_step: int,
    b_column: int,
    c: Floats,
    c_row: int,
    bias: Floats,
    accumulate: bool,
) -> None:
    """C = A · B on this thread, added to C if `accumulate`, else to the optional bias. `depth` is at least 1."""
    panel, step = new_panel(), even_depth(depth)
    crowded = a_row == 1 and a_step % CROWDED == 0 and columns >= 4 * COLUMNS and rows <= HEIGHT
    room = allocate(rows * BLOCK_ROW + 16) if crowded else nothing()
    for k in range(0, depth, step):
        steps, part, part_row, part_step = min(step, depth - k), a + k * a_step, a_row, a_step
        if given(room):
            transpose(part, a_step, aligned(room), BLOCK_ROW, steps, rows)
            part, part_row, part_step = aligned(room), BLOCK_ROW, 1
        for left in range(0, columns, COLUMNS):
            width, source, source_step = min(COLUMNS, columns - left), b + (k * b_step + left * b_column), b_step
            if packing_pays(rows, width, steps, b_step, b_column):
                pack(source, b_step, b_column, steps, width, panel)
                source, source_step = panel, COLUMNS
            start, more = moved(bias, left), accumulate or k > 0
            panel_product(
                rows, width, steps, part, part_row, part_step, source, source_step, c + left, c_row, start, more
            )
    if given(room):
        free(room)


@routine
def packed_product(
    rows: int, columns: int, depth: int, a: Floats, a_row: int, b: Floats, c: Floats, bias: Floats, accumulate: bool
) -> None:
    """`product` for a B that is packed already, in panels of shape (depth, COLUMNS), and a contiguous C."""
    a_rows, a_steps, c_rows = new_offsets(), new_offsets(), new_offsets()
    for k in range(min(depth, DEPTH)):
        a_steps[k] = k
    for top in range(0, rows, HEIGHT):
        height = min(HEIGHT, rows - top)
        for i in range(height):
            a_rows[i], c_rows[i] = (top + i) * a_row, (top + i) * columns
        for left in range(0, columns, COLUMNS):
            width, start = min(COLUMNS, columns - left), moved(bias, left)
            for k in range(0, depth, DEPTH):
                steps, panel, more = min(DEPTH, depth - k), b + (left * depth + k * COLUMNS), accumulate or k > 0
                multiply(height, width, steps, a + k, a_rows, a_steps, panel, COLUMNS, c + left, c_rows, start, more)


class BlockGrid(NamedTuple):
    """How a product's result is cut into tasks."""

    rows: int
    columns: int
    height: int  # of one task's block
    width: int
    tasks: int


@functools.lru_cache(maxsize=1024)
def grid_for(rows: int, columns: int, depth: int, threads: int, whole: bool = True) -> BlockGrid:
    """Blocks as tall as still keeps all threads equally busy, since each packs B anew.

    With `whole` they may be several panels wide, and a small product is a single block of any size.
    """
    worthwhile = max(rows, 4) * columns * depth // LEAST_PRODUCTS  # with fewer rows, reading B takes the time
    if whole and worthwhile < 2:
        return BlockGrid(rows, columns, rows, columns, 1)
    panels, bands = -(-columns // COLUMNS), -(-rows // HEIGHT)
    threads = max(1, min(threads, worthwhile))
    while bands * panels < 8 * threads and (bands * panels % threads or _ragged(columns, bands, threads)):
        if rows < 12 * (bands + 1):
            break
        bands += 1
    height = -(-rows // bands)
    height += height % 2
    bands, across = -(-rows // height), panels
    if whole:  # panels that share a block find its A in cache
        enough = TASKS_A_THREAD * threads if threads > 1 else 1
        fair = (
            count
            for count in range(-(-columns // WIDTH), panels)
            if bands * count >= enough and bands * count % threads == 0 and _even(panels, count)
        )
        across = next(fair, panels)
    return BlockGrid(rows, columns, height, -(-panels // across) * COLUMNS, bands * across)


def _even(panels: int, count: int) -> bool:
    """Whether `count` blocks of one width take up the panels, with the last at least three quarters full."""
    each = -(-panels // count)
    return 4 * (count * each - panels) <= each


def _ragged(columns: int, bands: int, threads: int) -> bool:
    """Whether a narrow last panel would leave one thread with much less to do."""
    return 0 < columns % COLUMNS <= COLUMNS // 2 and columns < 4 * COLUMNS and bands % threads != 0


@inline
def block_of(grid: BlockGrid, number: int) -> tuple[int, int, int, int]:
    """The top, left, height and width of one task's block."""
    across = ceil_div(grid.columns, grid.width)
    top, left = number // across * grid.height, number % across * grid.width
    return top, left, min(grid.height, grid.rows - top), min(grid.width, grid.columns - left)
