"""Elementary functions of one float32 or float64, without branches, so that LLVM turns a loop over them into vectors.

Each reduces its argument to a short interval and sums a series there, with more terms for float64. They are good to a
few units in the last place, denormal numbers, infinities and NaN included.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..runtime.compiling import inline
from ..runtime.pointers import call

LARGEST_ANGLE = 1e5  # beyond this, π/2 in three parts has too few digits
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.121944400546905827679e-4  # n · high is exact
_HALF_PI = 1.57079632673412561417, 6.07710050630396597660e-11, 2.02226624879595063154e-21
_LOG2_E, _ROOT_2 = 1 / math.log(2), math.sqrt(2)
_INVERSE_FACTORIALS = tuple(1 / math.factorial(n) for n in range(18))


@intrinsic
def like(context: Any, x: Any, number: Any) -> Any:
    """`number` in the type of x. Left to itself, Numba would turn a float32 into a float64."""
    return x(x, number), lambda context, builder, signature, args: context.cast(builder, args[1], number, x)


@intrinsic
def _is_double(context: Any, x: Any) -> Any:
    return types.boolean(x), lambda context, builder, signature, args: ir.IntType(1)(x.bitwidth == 64)


@intrinsic
def _multiply_add(context: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addend = context.cast(builder, args[2], c, a)
        return call(builder, f"llvm.fmuladd.f{a.bitwidth}", args[0].type, args[0], args[1], addend)

    return a(a, a, c), generate


def _format(kind: Any) -> tuple[Any, int, int]:
    """The integer of a float's size, the bits of its mantissa, and the bias of its exponent."""
    return (ir.IntType(64), 52, 1023) if kind.bitwidth == 64 else (ir.IntType(32), 23, 127)


@intrinsic
def _power_of_two(context: Any, n: Any) -> Any:
    """2ⁿ for a whole number n: a large summand leaves it in the low bits, from which it moves to the exponent's."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integer, digits, bias = _format(n)
        low = builder.bitcast(builder.fadd(args[0], args[0].type(2.0**digits + bias)), integer)
        return builder.bitcast(builder.shl(low, integer(digits)), args[0].type)

    return n(n), generate


@intrinsic
def _split(context: Any, x: Any) -> Any:
    """m in [1, 2) and e with x = m · 2ᵉ, for a positive x that is not denormal."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (integer, digits, bias), real = _format(x), args[0].type
        bits = builder.bitcast(args[0], integer)
        mantissa = builder.or_(builder.and_(bits, integer(2**digits - 1)), integer(bias << digits))
        shifted = builder.or_(builder.lshr(bits, integer(digits)), integer((bias + digits) << digits))
        exponent = builder.fsub(builder.bitcast(shifted, real), real(2.0**digits + bias))
        return context.make_tuple(builder, signature.return_type, [builder.bitcast(mantissa, real), exponent])

    return types.UniTuple(x, 2)(x), generate


@inline
def _rounded(x: float) -> float:
    large = like(x, 1.5 * 2.0**52 if _is_double(x) else 1.5 * 2.0**23)
    return (x + large) - large


@inline
def _exp_parts(x: float) -> tuple[float, float, float]:
    """n, eʳ − 1 and eˣ, where x = n · ln 2 + r."""
    limit = like(x, 750 if _is_double(x) else 105)
    x = limit if x > limit else x
    x = -limit if x < -limit else x
    n = _rounded(x * like(x, _LOG2_E))
    r = (x - n * like(x, _LN2_HIGH)) - n * like(x, _LN2_LOW)
    series = like(x, 0)
    for term in range(13 if _is_double(x) else 7, 1, -1):
        series = _multiply_add(series, r, _INVERSE_FACTORIALS[term])
    small = _multiply_add(series, r * r, r)
    half = _rounded(n * like(x, 0.5))  # 2ⁿ itself may be out of range where the result is not
    return n, small, (small + like(x, 1)) * _power_of_two(half) * _power_of_two(n - half)


@inline
def exp(x: float) -> float:
    return _exp_parts(x)[2]


@inline
def expm1(x: float) -> float:
    n, small, whole = _exp_parts(x)
    return small if n == like(x, 0) else whole - like(x, 1)


@inline
def tanh(x: float) -> float:
    grown = expm1(like(x, 40) if abs(x) > like(x, 20) else abs(x) + abs(x))
    return math.copysign(grown / (grown + like(x, 2)), x)


@inline
def sigmoid(x: float) -> float:
    small = exp(-abs(x))
    return (small if x < like(x, 0) else like(x, 1)) / (like(x, 1) + small)


@inline
def log(x: float) -> float:
    """e · ln 2 + 2 artanh((m − 1) / (m + 1)), where x = m · 2ᵉ with m near 1."""
    one, tiny = like(x, 1), x < like(x, 1e-30)
    m, e = _split(x * like(x, 2.0**60) if tiny else x)
    high = m > like(x, _ROOT_2)
    m = m * like(x, 0.5) if high else m
    e = (e + one if high else e) - (like(x, 60) if tiny else like(x, 0))
    s = (m - one) / (m + one)
    series = like(x, 0)
    for term in range(21 if _is_double(x) else 9, 0, -2):
        series = _multiply_add(series, s * s, 2 / term)
    y = e * like(x, _LN2_HIGH) + (e * like(x, _LN2_LOW) + series * s)
    y = y if x < like(x, math.inf) else x
    y = like(x, -math.inf) if x == like(x, 0) else y
    return like(x, math.nan) if x < like(x, 0) else y


@inline
def log1p(x: float) -> float:
    """1 + x is rounded. The factor x / ((1 + x) − 1) makes up for that."""
    one = like(x, 1)
    y = log(one + x) * (x / ((one + x) - one))
    return x if (one + x == one) | (x == like(x, math.inf)) else y


@inline
def sine(x: float, quarter_turns: float) -> float:
    """sin(x + quarter_turns · π/2), for |x| up to LARGEST_ANGLE."""
    wide = like(1.0, x)
    n = _rounded(wide * (2 / math.pi))
    r = like(x, ((wide - n * _HALF_PI[0]) - n * _HALF_PI[1]) - n * _HALF_PI[2])
    turns = like(x, n + quarter_turns)
    quadrant = turns - like(x, 4) * _rounded(turns * like(x, 0.25))  # from −2 to 2
    odd, even = like(x, 0), like(x, 0)
    for term in range(16 if _is_double(x) else 10, -1, -2):
        odd = _multiply_add(odd, -r * r, _INVERSE_FACTORIALS[term + 1])
        even = _multiply_add(even, -r * r, _INVERSE_FACTORIALS[term])
    return quadrant * even if abs(quadrant) == like(x, 1) else odd * r * (like(x, 1) - abs(quadrant))
