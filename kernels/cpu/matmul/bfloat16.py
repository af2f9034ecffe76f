"""The register tile on bfloat16 inputs. It stands in for `multiply` under `mg.set_matmul_precision("bfloat16")`.

One instruction, vdpbf16ps, takes two bfloat16 numbers of A and two of B in each 32-bit lane, and adds both products
to a float32 sum. So A and B are rounded and copied, with step k of the sum in the low half of a word and step k + half
in the high half. To the tile those words are like floats, and the sum over them is half as long.
"""

from typing import Any

from llvmlite import ir

from ..runtime.compiling import WITH_BFLOAT16, inline, routine
from ..runtime.pointers import FLOATS, Floats, Indices, call, on_stack, primitive
from ..runtime.target import BFLOAT16, LANES
from ..simd.vectors import FLOAT_LANES, INT_LANES, SUFFIX, VECTOR, load, store
from .product import DEPTH, new_offsets
from .tile import COLUMNS, multiply, run_tiles_with

PAIRS = DEPTH // 2
BAND = 48  # rows of A that are rounded at a time; a multiple of LANES and of every tile's height

_HALVES = ir.VectorType(ir.IntType(16), LANES)
_new_a, _new_b = on_stack(FLOATS, BAND * PAIRS), on_stack(FLOATS, PAIRS * COLUMNS)


def _each(number: int) -> Any:
    return INT_LANES([number] * LANES)


def _emit_round(builder: Any, vector: Any) -> Any:
    """The nearest bfloat16 numbers, ties to even, in the low halves of the words."""
    if BFLOAT16 == "native":
        kind = ir.FunctionType(_HALVES, [FLOAT_LANES])
        return builder.zext(builder.asm(kind, "vcvtneps2bf16 $1, $0", "=v,v", [vector], False), INT_LANES)
    bits = builder.bitcast(vector, INT_LANES)
    odd = builder.and_(builder.lshr(bits, _each(16)), _each(1))
    rounded = builder.lshr(builder.add(bits, builder.add(odd, _each(0x7FFF))), _each(16))
    return builder.select(builder.fcmp_unordered("uno", vector, vector), _each(0x7FC0), rounded)


def _emit_multiply_add(builder: Any, a: Any, b: Any, total: Any) -> Any:
    if BFLOAT16 == "native":
        kind = ir.FunctionType(FLOAT_LANES, [FLOAT_LANES] * 3)
        return builder.asm(kind, "vdpbf16ps $3, $2, $0", "=v,0,v,v", [total, a, b], False)
    words = [builder.bitcast(each, INT_LANES) for each in (a, b)]
    for halves in (
        [builder.and_(each, _each(-1 << 16)) for each in words],
        [builder.shl(each, _each(16)) for each in words],
    ):
        factors = [builder.bitcast(each, FLOAT_LANES) for each in halves]
        total = call(builder, f"llvm.fmuladd.{SUFFIX}", FLOAT_LANES, *factors, total)
    return total


_run_tiles = run_tiles_with(_emit_multiply_add)


@primitive(VECTOR, VECTOR, VECTOR)
def _pair(builder: Any, low: Any, high: Any) -> Any:
    words = builder.or_(_emit_round(builder, low), builder.shl(_emit_round(builder, high), _each(16)))
    return builder.bitcast(words, FLOAT_LANES)


@inline
def _pair_runs(low: Floats, high: Floats, size: int, high_size: int, target: Floats) -> None:
    """Two runs of floats into one of words, written in whole vectors. Where `high` ends early, zeros follow."""
    for j in range(0, size, LANES):
        store(target + j, LANES, _pair(load(low + j, size - j), load(high + j, high_size - j)))


@inline
def _adjacent(offsets: Indices, count: int, run: int) -> bool:
    """Whether each `run` of the offsets counts up by one."""
    gaps = 0
    for start in range(0, count, run):
        for i in range(start, min(start + run, count)):
            gaps |= offsets[i] - offsets[start] - (i - start)
    return gaps == 0


@routine
def multiply_rounded(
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
    """`multiply` with A and B rounded, if A can be read in vectors. Gathering it would cost what the rounding saves."""
    by_rows = _adjacent(a_steps, depth, DEPTH)
    if depth > DEPTH or not (by_rows or _adjacent(a_rows, rows, LANES)):
        multiply(rows, columns, depth, a, a_rows, a_steps, b, b_step, c, c_rows, bias, accumulate)
        return
    half, band, panel, band_rows, band_steps = (depth + 1) // 2, _new_a(), _new_b(), new_offsets(), new_offsets()
    for i in range(BAND):
        band_rows[i] = i * PAIRS if by_rows else i
    for k in range(half):
        band_steps[k] = k if by_rows else k * BAND
        low, high = b + k * b_step, b + min(k + half, depth - 1) * b_step
        _pair_runs(low, high, columns, columns if k + half < depth else 0, panel + k * COLUMNS)
    for top in range(0, rows, BAND):
        height = min(BAND, rows - top)
        if by_rows:
            for i in range(height):
                low = a + (a_rows[top + i] + a_steps[0])
                _pair_runs(low, low + half, half, depth - half, band + i * PAIRS)
        else:
            for i in range(0, height, LANES):
                start, size = a + a_rows[top + i], min(LANES, height - i)
                for k in range(half):
                    low, high = start + a_steps[k], start + a_steps[min(k + half, depth - 1)]
                    _pair_runs(low, high, size, size if k + half < depth else 0, band + (k * BAND + i))
        _run_tiles(
            height, columns, half, band, band_rows, band_steps, panel, COLUMNS, c, c_rows + top, bias, accumulate
        )


if BFLOAT16:
    WITH_BFLOAT16[multiply.symbol] = multiply_rounded.symbol
