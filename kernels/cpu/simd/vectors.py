"""A vector register as a Numba type, so that a kernel says what is vectorised and LLVM need not guess.

    for j in range(0, n, LANES):
        store(y + j, n - j, 2 * load(x + j, n - j) + 1)

`load` and `store` take the number of elements that are left and touch no memory beyond them, so a loop needs no
tail. Numbers mix with vectors as in NumPy. Products may fuse with sums; NaN and infinity keep their meaning.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from ..runtime.pointers import FLOATS, INDEX, INTS, call, primitive
from ..runtime.target import LANES, NAME

Vector: TypeAlias = Any

INT = ir.IntType(32)
FLOAT_LANES, INT_LANES = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(INT, LANES)
SUFFIX = f"v{LANES}f32"


class _Lanes(types.Type):
    def __init__(self, name: str, llvm: Any) -> None:
        super().__init__(name)
        self.llvm = llvm


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, kind.llvm)


VECTOR = _Lanes("FloatVector", FLOAT_LANES)
MASK = _Lanes("MaskVector", ir.VectorType(ir.IntType(1), LANES))


def emit_spread(builder: Any, number: Any) -> Any:
    """One number in every lane."""
    empty = ir.VectorType(number.type, LANES)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, number, INT(0)), empty, INT_LANES([0] * LANES))


def _emit_first(builder: Any, count: Any) -> Any:
    clamped = call(builder, "llvm.smin.i64", INDEX, count, INDEX(LANES))
    return builder.icmp_signed("<", INT_LANES(list(range(LANES))), emit_spread(builder, builder.trunc(clamped, INT)))


def _whole_or_masked(builder: Any, count: Any, whole: Callable[[], Any], masked: Callable[[Any], Any]) -> None:
    if NAME == "AVX-512":  # the one target where masks cost nothing
        masked(_emit_first(builder, count))
        return
    with builder.if_else(builder.icmp_signed(">=", count, INDEX(LANES)), likely=True) as (enough, fewer):
        with enough:
            whole()
        with fewer:
            masked(_emit_first(builder, count))


def emit_load(builder: Any, pointer: Any, count: Any = None) -> Any:
    """The first `count` lanes from memory and zeros in the rest, or all lanes."""
    address = builder.bitcast(pointer, FLOAT_LANES.as_pointer())
    if count is None:
        return builder.load(address, align=4)
    result, name = cgutils.alloca_once(builder, FLOAT_LANES), f"llvm.masked.load.{SUFFIX}.p0"
    _whole_or_masked(
        builder,
        count,
        lambda: builder.store(builder.load(address, align=4), result),
        lambda mask: builder.store(call(builder, name, FLOAT_LANES, address, INT(4), mask, FLOAT_LANES(None)), result),
    )
    return builder.load(result)


def emit_store(builder: Any, pointer: Any, count: Any, vector: Any) -> None:
    """The first `count` lanes to memory, or all lanes."""
    address = builder.bitcast(pointer, FLOAT_LANES.as_pointer())
    if count is None:
        builder.store(vector, address, align=4)
        return
    _whole_or_masked(
        builder,
        count,
        lambda: builder.store(vector, address, align=4),
        lambda mask: call(builder, f"llvm.masked.store.{SUFFIX}.p0", ir.VoidType(), vector, address, INT(4), mask),
    )


load = primitive(VECTOR, FLOATS, types.int64)(emit_load)
store = primitive(types.void, FLOATS, types.int64, VECTOR)(emit_store)
spread = primitive(VECTOR, types.float32)(emit_spread)
first = primitive(MASK, types.int64)(_emit_first)  # true in the first `count` lanes


@primitive(VECTOR, INTS, types.int64)
def load_ints(builder: Any, pointer: Any, count: Any) -> Any:
    """Small integers, as floats."""
    return builder.sitofp(builder.bitcast(emit_load(builder, pointer, count), INT_LANES), FLOAT_LANES)


@primitive(types.void, INTS, types.int64, VECTOR)
def store_ints(builder: Any, pointer: Any, count: Any, vector: Any) -> None:
    emit_store(builder, pointer, count, builder.bitcast(builder.fptosi(vector, INT_LANES), FLOAT_LANES))


@primitive(VECTOR, MASK, VECTOR, VECTOR)
def where(builder: Any, mask: Any, yes: Any, no: Any) -> Any:
    return builder.select(mask, yes, no)


@primitive(VECTOR, VECTOR)
def sqrt(builder: Any, vector: Any) -> Any:
    return call(builder, f"llvm.sqrt.{SUFFIX}", FLOAT_LANES, vector)


@primitive(VECTOR, VECTOR)
def magnitude(builder: Any, vector: Any) -> Any:
    return call(builder, f"llvm.fabs.{SUFFIX}", FLOAT_LANES, vector)


@primitive(VECTOR, VECTOR)
def as_exponent(builder: Any, vector: Any) -> Any:
    """The lowest bits of each lane, moved to where a float keeps its exponent."""
    return builder.bitcast(builder.shl(builder.bitcast(vector, INT_LANES), INT_LANES([23] * LANES)), FLOAT_LANES)


def _emit_fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    distance = LANES
    while distance := distance // 2:
        partners = INT_LANES([lane ^ distance for lane in range(LANES)])
        vector = combine(vector, builder.shuffle_vector(vector, vector, partners))
    return builder.extract_element(vector, INT(0))


@primitive(types.float32, VECTOR)
def total(builder: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    return _emit_fold(builder, vector, builder.fadd)


@primitive(types.float32, VECTOR)
def largest(builder: Any, vector: Any) -> Any:
    """The largest lane, where none is NaN."""
    return _emit_fold(builder, vector, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@lower_cast(types.Number, _Lanes)
def _spread_number(context: Any, builder: Any, kind: Any, _: Any, number: Any) -> Any:
    return emit_spread(builder, context.cast(builder, number, kind, types.float32))


def _define(operators: list[Any], operand: _Lanes, result: _Lanes, emit: Callable[..., Any]) -> None:
    def typer(left: Any, right: Any) -> Any:
        return result if operand in (left, right) else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(
            builder, *(context.cast(builder, *each, operand) for each in zip(args, signature.args, strict=True))
        )

    for each in operators:
        type_callable(each)(lambda context: typer)
        for pair in (_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes):
            lower_builtin(each, *pair)(lower)


_FUSE = ("contract",)
_define([operator.add, operator.iadd], VECTOR, VECTOR, lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_define([operator.sub, operator.isub], VECTOR, VECTOR, lambda builder, a, b: builder.fsub(a, b, flags=_FUSE))
_define([operator.mul, operator.imul], VECTOR, VECTOR, lambda builder, a, b: builder.fmul(a, b, flags=_FUSE))
_define([operator.truediv], VECTOR, VECTOR, lambda builder, a, b: builder.fdiv(a, b))
_define([operator.lt], VECTOR, MASK, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_define([operator.gt], VECTOR, MASK, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_define([operator.ge], VECTOR, MASK, lambda builder, a, b: builder.fcmp_ordered(">=", a, b))
_define([operator.eq], VECTOR, MASK, lambda builder, a, b: builder.fcmp_ordered("==", a, b))
_define([operator.ne], VECTOR, MASK, lambda builder, a, b: builder.fcmp_unordered("!=", a, b))
_define([operator.and_], MASK, MASK, lambda builder, a, b: builder.and_(a, b))
_define([operator.or_], MASK, MASK, lambda builder, a, b: builder.or_(a, b))
