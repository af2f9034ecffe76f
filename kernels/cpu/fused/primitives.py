"""Casts and sums for the interpreter, which serves pointers to float32 and to float64 with the same code."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..runtime.pointers import FLOATS, INDEX, Pointer, primitive

EIGHT = 8  # numbers that are taken at once: rows may be too short for the loops that LLVM would write

as_doubles = primitive(Pointer(types.float64), FLOATS)(
    lambda builder, p: builder.bitcast(p, ir.DoubleType().as_pointer())
)
as_bytes = primitive(Pointer(types.uint8), FLOATS)(lambda builder, p: builder.bitcast(p, ir.IntType(8).as_pointer()))


@intrinsic
def cast(context: Any, p: Any, model: Any) -> Any:
    """The pointer p with the type of `model`."""
    return model(p, model), lambda context, builder, signature, args: builder.bitcast(args[0], args[1].type)


@intrinsic
def address(context: Any, p: Any) -> Any:
    return types.int64(p), lambda context, builder, signature, args: builder.ptrtoint(args[0], INDEX)


@intrinsic
def pointer(context: Any, address: Any, model: Any) -> Any:
    """An address as a pointer with the type of `model`."""
    return model(types.int64, model), lambda context, builder, signature, args: builder.inttoptr(args[0], args[1].type)


def _to_eight(builder: Any, p: Any) -> Any:
    return builder.bitcast(p, ir.VectorType(p.type.pointee, EIGHT).as_pointer())


def _total(builder: Any, x: Any, stride: Any, count: Any) -> Any:
    """The sum of `count` vectors that lie `stride` numbers apart."""
    total = cgutils.alloca_once_value(builder, ir.VectorType(x.type.pointee, EIGHT)(None))
    with cgutils.for_range(builder, count) as loop:
        vector = builder.load(_to_eight(builder, builder.gep(x, [builder.mul(loop.index, stride)])), align=4)
        builder.store(builder.fadd(builder.load(total), vector), total)
    return builder.load(total)


@intrinsic
def fill_eight(context: Any, y: Any, number: Any) -> Any:
    """y[:8] = number"""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, lane = _to_eight(builder, args[0]), ir.IntType(32)
        first = builder.insert_element(target.type.pointee(None), args[1], lane(0))
        builder.store(builder.shuffle_vector(first, first, ir.VectorType(lane, EIGHT)(None)), target, align=4)
        return context.get_dummy_value()

    return types.void(y, y.dtype), generate


@intrinsic
def sum_eights(context: Any, x: Any, count: Any) -> Any:
    """x[: 8 * count].sum()"""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total, lane = _total(builder, args[0], INDEX(EIGHT), args[1]), ir.IntType(32)
        for distance in (4, 2, 1):
            swapped = ir.VectorType(lane, EIGHT)([i ^ distance for i in range(EIGHT)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, swapped))
        return builder.extract_element(total, lane(0))

    return x.dtype(x, types.int64), generate


@intrinsic
def add_eights(context: Any, y: Any, x: Any, stride: Any, count: Any) -> Any:
    """y[:8] += x[i * stride :][:8] for each i below `count`, where y holds float64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, total = _to_eight(builder, args[0]), _total(builder, *args[1:])
        total = builder.fpext(total, target.type.pointee)
        builder.store(builder.fadd(builder.load(target, align=8), total), target, align=8)
        return context.get_dummy_value()

    return types.void(y, x, types.int64, types.int64), generate
