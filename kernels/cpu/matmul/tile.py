"""The register tile that every product runs on.

A tile of C, a few rows by a few vectors, stays in registers for the whole sum over k. Each step loads one row of B as
whole vectors, and spreads one number of A over a vector for each row of the tile: with AVX-512, 10 loads feed 24
multiply-adds. Since A is read a number at a time, it may lie anywhere. Here two tables of offsets place it:

    C[c_rows[i] + j]  =  Σₖ  A[a_rows[i] + a_steps[k]] · B[k · b_step + j]

Evenly spaced offsets make that a matrix or its transpose. With pixels in one table and the positions of a window in
the other it is a convolution, of any rank, stride and dilation, with no im2col copy.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils

from ..runtime.compiling import inline, routine
from ..runtime.pointers import FLOATS, INDEX, INDICES, Floats, Indices, call, primitive
from ..runtime.target import LANES, REGISTERS
from ..simd.vectors import FLOAT_LANES, SUFFIX, emit_load, emit_spread, emit_store

VECTORS = REGISTERS // 8  # 6 rows of these leave registers for a row of B and a number of A
COLUMNS = VECTORS * LANES


def _heights(vectors: int) -> tuple[int, ...]:
    """The tiles of this width, tallest first. The short ones finish the last rows."""
    return (8 if 2 * vectors <= VECTORS else 6), 4, 2


def _emit_best_tile(multiply_add: Callable[..., Any], builder: Any, rows: Any, columns: Any, *args: Any) -> Any:
    """Run the tile that suits the rows and columns that are left, and return its height."""
    done = builder.append_basic_block()
    heights = []
    for vectors in range(1, VECTORS + 1):
        with builder.if_then(builder.icmp_signed("<=", columns, INDEX(vectors * LANES))):
            for height, shorter in zip(_heights(vectors), (*_heights(vectors)[1:], 0), strict=True):
                with builder.if_then(builder.icmp_signed(">", rows, INDEX(shorter))):
                    _emit_tile(multiply_add, builder, height, vectors, rows, columns, *args)
                    heights.append((INDEX(height), builder.block))
                    builder.branch(done)
    builder.unreachable()
    builder.position_at_end(done)
    result = builder.phi(INDEX)
    for height, block in heights:
        result.add_incoming(height, block)
    return result


def _emit_tile(
    multiply_add: Callable[..., Any], builder: Any, height: int, vectors: int, rows: Any, columns: Any, *args: Any
) -> None:
    depth, a, a_rows, a_steps, b, b_step, c, c_rows, bias, accumulate = args

    def at(pointer: Any, offset: Any) -> Any:
        return builder.gep(pointer, [INDEX(offset) if isinstance(offset, int) else offset])

    # A tile that is taller than what is left repeats the last row: it computes and stores the same numbers twice.
    last = builder.sub(rows, INDEX(1))
    numbers = [call(builder, "llvm.smin.i64", INDEX, INDEX(i), last) for i in range(height)]
    a_starts = [at(a, builder.load(at(a_rows, i))) for i in numbers]
    # Only the last vector of a row can be partly filled.
    counts = [*[None] * (vectors - 1), builder.sub(columns, INDEX((vectors - 1) * LANES))]
    sums = [[cgutils.alloca_once_value(builder, FLOAT_LANES(None)) for _ in counts] for _ in numbers]

    def start_from(pointers: list[Any]) -> None:
        for row, pointer in zip(sums, pointers, strict=True):
            for j, count in enumerate(counts):
                builder.store(emit_load(builder, at(pointer, j * LANES), count), row[j])

    def c_starts() -> list[Any]:
        return [at(c, builder.load(at(c_rows, i))) for i in numbers]

    with builder.if_else(accumulate) as (going_on, beginning):
        with going_on:
            start_from(c_starts())
        with beginning, builder.if_then(cgutils.is_not_null(builder, bias)):
            start_from([bias] * height)

    with cgutils.for_range(builder, depth) as k:
        a_step = builder.load(at(a_steps, k.index))
        b_start = at(b, builder.mul(k.index, b_step))
        b_row = [emit_load(builder, at(b_start, j * LANES)) for j in range(vectors)]
        for row, a_start in zip(sums, a_starts, strict=True):
            number = emit_spread(builder, builder.load(at(a_start, a_step)))
            for total, vector in zip(row, b_row, strict=True):
                builder.store(multiply_add(builder, number, vector, builder.load(total)), total)

    for row, c_start in zip(sums, c_starts(), strict=True):
        for j, count in enumerate(counts):
            emit_store(builder, at(c_start, j * LANES), count, builder.load(row[j]))


def run_tiles_with(multiply_add: Callable[..., Any]) -> Any:
    """The body of `multiply`, on the instruction that `multiply_add(builder, a, b, total)` emits."""
    size = types.int64
    kinds = size, size, size, FLOATS, INDICES, INDICES, FLOATS, size, FLOATS, INDICES, FLOATS, types.boolean
    best_tile = primitive(size, *kinds)(lambda *args: _emit_best_tile(multiply_add, *args))

    @inline
    def run_tiles(
        rows: int,
        columns: int,
        depth: int,
        a: Floats,
        a_rows: Indices,
        a_steps: Indices,
        b: Floats,
        b_step: int,
        c: Floats,
        c_rows: Indices,
        bias: Floats,
        accumulate: bool,
    ) -> None:
        row = 0
        while row < rows:
            left = 4 if rows - row == 8 and 2 * columns > COLUMNS else rows - row  # 4 + 4 rows beat 6 + 2
            row += best_tile(
                left, columns, depth, a, a_rows + row, a_steps, b, b_step, c, c_rows + row, bias, accumulate
            )

    return run_tiles


_run_tiles = run_tiles_with(lambda builder, *args: call(builder, f"llvm.fmuladd.{SUFFIX}", FLOAT_LANES, *args))


@routine
def multiply(
    rows: int,
    columns: int,
    depth: int,
    a: Floats,
    a_rows: Indices,
    a_steps: Indices,
    b: Floats,
    b_step: int,
    c: Floats,
    c_rows: Indices,
    bias: Floats,
    accumulate: bool,
) -> None:
    """The product above for up to COLUMNS columns, added to C if `accumulate`, else to the optional bias.

    The rows of B must be readable in whole vectors. What lies beyond `columns` is never stored.
    """
    _run_tiles(rows, columns, depth, a, a_rows, a_steps, b, b_step, c, c_rows, bias, accumulate)
