"""Moving floats about. A square of vectors is transposed in registers: zip its halves together, log₂ LANES times."""

from typing import Any

from numba import types
from numba.core import cgutils

from ..runtime.compiling import inline, routine
from ..runtime.pointers import FLOATS, INDEX, Floats, call, primitive
from ..runtime.target import LANES
from .vectors import INT_LANES, Vector, emit_load, emit_store, load, spread, store, total

Four = tuple[Vector, Vector, Vector, Vector]

_HALF = LANES // 2
_ZIPS = [INT_LANES([start + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for start in (0, _HALF)]


@primitive(types.void, FLOATS, types.int64, FLOATS, types.int64, types.int64, types.int64)
def _transpose_square(builder: Any, *args: Any) -> None:
    source, source_row, target, target_row, rows, columns = args
    last = builder.sub(rows, INDEX(1))
    numbers = [call(builder, "llvm.smin.i64", INDEX, INDEX(i), last) for i in range(LANES)]
    square = [emit_load(builder, builder.gep(source, [builder.mul(i, source_row)]), columns) for i in numbers]
    for _ in range(LANES.bit_length() - 1):
        square = [builder.shuffle_vector(square[i], square[i + _HALF], half) for i in range(_HALF) for half in _ZIPS]
    for j, vector in enumerate(square):
        with cgutils.if_likely(builder, builder.icmp_signed("<", INDEX(j), columns)):
            emit_store(builder, builder.gep(target, [builder.mul(INDEX(j), target_row)]), rows, vector)


@routine
def transpose(source: Floats, source_row: int, target: Floats, target_row: int, rows: int, columns: int) -> None:
    """target[j · target_row + i] = source[i · source_row + j]"""
    for i in range(0, rows, LANES):
        for j in range(0, columns, LANES):
            corner, mirrored = source + (i * source_row + j), target + (j * target_row + i)
            _transpose_square(corner, source_row, mirrored, target_row, rows - i, columns - j)


@inline
def copy(source: Floats, target: Floats, size: int) -> None:
    for j in range(0, size, LANES):
        store(target + j, size - j, load(source + j, size - j))


@inline
def clear(target: Floats, size: int) -> None:
    for j in range(0, size, LANES):
        store(target + j, size - j, 0)


@inline
def add_to(target: Floats, source: Floats, size: int) -> None:
    for j in range(0, size, LANES):
        store(target + j, size - j, load(target + j, size - j) + load(source + j, size - j))


@inline
def dot(a: Floats, b: Floats, size: int) -> float:
    sums = spread(0)
    for j in range(0, size, LANES):
        sums += load(a + j, size - j) * load(b + j, size - j)
    return total(sums)


@inline
def load_four(source: Floats, apart: int) -> Four:
    """Four whole vectors, `apart` floats from one to the next."""
    a, b = load(source, LANES), load(source + apart, LANES)
    return a, b, load(source + 2 * apart, LANES), load(source + 3 * apart, LANES)


@inline
def store_four(target: Floats, apart: int, four: Four) -> None:
    store(target, LANES, four[0])
    store(target + apart, LANES, four[1])
    store(target + 2 * apart, LANES, four[2])
    store(target + 3 * apart, LANES, four[3])
