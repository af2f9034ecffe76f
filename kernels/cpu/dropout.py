"""Dropout. A number's fate is a hash of its position, so a vector of them needs no state and no stored mask."""

from typing import Any, NamedTuple

from numba import types

from .layout import dense, replaces_op
from .runtime.compiling import inline
from .runtime.launch import Task, kernel, share_vectors, tasks_for
from .runtime.memory import Array, empty
from .runtime.pointers import Floats, primitive
from .runtime.target import LANES
from .simd.vectors import FLOAT_LANES, INT, INT_LANES, VECTOR, Vector, emit_spread, load, store, where


class Draw(NamedTuple):
    p: float
    scale: float  # of the numbers that are kept
    low: int  # the halves of the key
    high: int


def draw_of(p: float, key: int) -> Draw:
    return Draw(p, 1 / (1 - p) if p < 1 else 0.0, key & 0xFFFFFFFF, key >> 32)


@primitive(VECTOR, types.int64, types.int64, types.int64)
def _uniform(builder: Any, start: Any, step: Any, high: Any) -> Any:
    """The reference's `uniform`, at the positions start, start + step, and so on."""

    def shifted(bits: Any, distance: int) -> Any:
        return builder.lshr(bits, INT_LANES([distance] * LANES))

    def scramble(bits: Any) -> Any:
        bits = builder.mul(builder.xor(bits, shifted(bits, 16)), INT_LANES([0x7FEB352D] * LANES))
        bits = builder.mul(builder.xor(bits, shifted(bits, 15)), INT_LANES([0x846CA68B] * LANES))
        return builder.xor(bits, shifted(bits, 16))

    start, step, high = (emit_spread(builder, builder.trunc(number, INT)) for number in (start, step, high))
    positions = builder.add(start, builder.mul(step, INT_LANES(list(range(LANES)))))
    bits = scramble(builder.xor(scramble(positions), high))
    return builder.fmul(builder.sitofp(shifted(bits, 8), FLOAT_LANES), FLOAT_LANES([2.0**-24] * LANES))


@inline
def factors(draw: Draw, position: int, step: int) -> Vector:
    """0 or 1 / (1 − p) for every `step`-th number from `position` on."""
    return where(_uniform(position + draw.low, step, draw.high) >= draw.p, draw.scale, 0)


@kernel
def _drop(task: Task, draw: Draw, x: Floats, y: Floats, size: int) -> None:
    start, stop = share_vectors(task, size)
    for j in range(start, stop, LANES):
        store(y + j, stop - j, load(x + j, stop - j) * factors(draw, j, 1))


@replaces_op
def dropout(x: Array, p: float, key: int) -> Array:
    x = dense(x)
    y = empty(x.shape)
    _drop(tasks_for(4 * x.size), draw_of(p, key), x, y, x.size)
    return y
