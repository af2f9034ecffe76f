"""The derivatives of NumPy's element-by-element functions, each under the ufunc that is its forward.

A gradient here may have the shape of the output; `broadcast_backward` brings it back to that of an input.
The rules are written for real numbers, and `holomorphic` adds the conjugation that complex ones need.
"""

from collections.abc import Callable
from math import log, pi
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, is_float, xp
from minigrad.ops.activations import sigmoid
from minigrad.ops.complex import holomorphic, is_complex
from minigrad.ops.linear import add
from minigrad.ops.op import Op, op
from minigrad.ops.shapes import broadcast_backward

# y = f(x), and dx. None is a gradient of zero.
_UNARY: dict[np.ufunc, Callable[..., Any]] = {
    np.negative: lambda dy: -dy,
    np.positive: lambda dy: dy,
    np.absolute: lambda dy, x: dy * np.sign(x),  # for complex numbers too, whose sign is z / |z|
    np.square: lambda dy, x: dy * (2 * x),
    np.sqrt: lambda dy, y: dy / (2 * y),
    np.cbrt: lambda dy, y: dy / (3 * y * y),
    np.reciprocal: lambda dy, y: -dy * y * y,
    np.exp: lambda dy, y: dy * y,
    np.exp2: lambda dy, y: dy * y * log(2),
    np.expm1: lambda dy, x: dy * np.exp(x),
    np.log: lambda dy, x: dy / x,
    np.log2: lambda dy, x: dy / (x * log(2)),
    np.log10: lambda dy, x: dy / (x * log(10)),
    np.log1p: lambda dy, x: dy / (1 + x),
    np.sin: lambda dy, x: dy * np.cos(x),
    np.cos: lambda dy, x: -dy * np.sin(x),
    np.tan: lambda dy, y: dy * (1 + y * y),
    np.arcsin: lambda dy, x: dy / np.sqrt(1 - x * x),
    np.arccos: lambda dy, x: -dy / np.sqrt(1 - x * x),
    np.arctan: lambda dy, x: dy / (1 + x * x),
    np.sinh: lambda dy, x: dy * np.cosh(x),
    np.cosh: lambda dy, x: dy * np.sinh(x),
    np.tanh: lambda dy, y: dy * (1 - y * y),
    np.arcsinh: lambda dy, x: dy / (np.sqrt(1 + x * x) if is_complex(x) else np.hypot(x, 1)),
    np.arccosh: lambda dy, x: dy / (np.sqrt(x - 1) * np.sqrt(x + 1)),
    np.arctanh: lambda dy, x: dy / (1 - x * x),
    np.deg2rad: lambda dy: dy * (pi / 180),
    np.rad2deg: lambda dy: dy * (180 / pi),
    **dict.fromkeys((np.sign, np.floor, np.ceil, np.trunc, np.rint), lambda dy: None),
}


def _share(dy: Array, lost: Array, tied: Array) -> Array:
    """The gradient of a maximum or a minimum goes to the operand that won. A tie splits it."""
    return where(lost, 0, where(tied, dy * 0.5, dy))  # not a product with a mask, since dy may be infinite


def _power_backward_base(dy: Array, a: Array, b: Any) -> Array:
    # a⁰ is 1 even at a = 0, where b · aᵇ⁻¹ would be 0 · ∞.
    if isinstance(b, int | float | complex):
        return dy * b * a ** (b - 1 if b else 0)
    b = b.astype(dy.dtype, copy=False)
    return dy * b * a ** (b - 1 + ((b == 0) & (a == 0)))


def _power_backward_exponent(dy: Array, y: Array, a: Any) -> Array:
    # 0ᵇ does not change with b, so log 0 is replaced by log 1.
    return dy * y * np.log(a + (a == 0) + y.dtype.type(0))


def _per_radius_squared(side: Any, a: Any, b: Any) -> Array:
    """side / (a² + b²), with no square to overflow. At the origin it is 0."""
    radius = np.hypot(a, b)
    radius = radius + (radius == 0)
    return side / radius / radius


def _lead(mine: Array, other: Any) -> Array:
    """mine − other, which is 0 for equal infinities too.

    The gradient of log(eᵃ + eᵇ) is σ(a − b). exp(a − y) would be the same, but a huge y has lost its last digits.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        return where(np.isinf(mine) & (mine == other), 0, mine - other)


# y = f(a, b), and da and db.
_BINARY: dict[np.ufunc, tuple[Callable[..., Any], ...]] = {
    np.add: (lambda dy: dy, lambda dy: dy),
    np.subtract: (lambda dy: dy, lambda dy: -dy),
    np.multiply: (lambda dy, b: dy * b, lambda dy, a: dy * a),
    np.divide: (lambda dy, b: dy / b, lambda dy, y, b: -broadcast_backward(dy * y, b.shape) / b),
    np.power: (_power_backward_base, _power_backward_exponent),
    np.remainder: (lambda dy: dy, lambda dy, a, b: -dy * (a // b)),
    np.fmod: (lambda dy: dy, lambda dy, y, a, b: -dy * np.rint((a - y) / b)),
    np.floor_divide: (lambda dy: None, lambda dy: None),
    np.heaviside: (lambda dy: None, lambda dy, a: dy * (a == 0)),
    np.copysign: (lambda dy, y, a: dy * np.sign(a) * np.sign(y), lambda dy: None),
    np.arctan2: (
        lambda dy, a, b: dy * _per_radius_squared(b, a, b),
        lambda dy, a, b: -dy * _per_radius_squared(a, a, b),
    ),
    np.hypot: (lambda dy, y, a: dy * (a / (y + (y == 0))), lambda dy, y, b: dy * (b / (y + (y == 0)))),
    np.logaddexp: (lambda dy, a, b: dy * sigmoid(_lead(a, b)), lambda dy, a, b: dy * sigmoid(_lead(b, a))),
    np.logaddexp2: (
        lambda dy, a, b: dy * sigmoid(_lead(a, b) * log(2)),
        lambda dy, a, b: dy * sigmoid(_lead(b, a) * log(2)),
    ),
    np.maximum: (lambda dy, a, b: _share(dy, a < b, a == b), lambda dy, a, b: _share(dy, b < a, a == b)),
    np.minimum: (lambda dy, a, b: _share(dy, a > b, a == b), lambda dy, a, b: _share(dy, b > a, a == b)),
    **dict.fromkeys(
        (np.fmax, np.fmin),
        (lambda dy, y, a, b: _share(dy, a != y, a == b), lambda dy, y, a, b: _share(dy, b != y, a == b)),
    ),
}


# Their results are truths or whole numbers, which have no gradient.
_EXACT = (
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not, np.isnan, np.isinf, np.isfinite, np.signbit),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift),
)


def _ufunc_op(ufunc: np.ufunc, *backwards: Callable[..., Any]) -> Op:
    names = ["x"] if ufunc.nin == 1 else ["a", "b"]
    declared = Op(ufunc, arguments=names, differentiable=bool(backwards))
    for name, backward in zip(names, backwards, strict=False):
        declared.backward(holomorphic(backward), of=name)
    return declared


UFUNCS: dict[np.ufunc, Op] = {
    **{ufunc: _ufunc_op(ufunc, backward) for ufunc, backward in _UNARY.items()},
    **{ufunc: _ufunc_op(ufunc, *backwards) for ufunc, backwards in _BINARY.items()},
    **{ufunc: _ufunc_op(ufunc) for ufunc in _EXACT},
}


@UFUNCS[np.add].kernel("cpu")
def _add_alike(a: Any, b: Any) -> Any:
    alike = type(a) is type(b) and getattr(a, "size", 0) > 4096 and a.shape == b.shape and a.dtype == b.dtype
    return add(a, b) if alike and is_float(a) else NotImplemented


@UFUNCS[np.remainder].kernel("cuda")
def _exact_remainder(a: Any, b: Any) -> Any:
    """CuPy's own is a − floor(a / b) · b, which is wrong where the quotient is rounded or b is infinite."""
    if not is_float(rest := np.fmod(a, b)):
        return NotImplemented
    return np.copysign(np.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest), b)


@UFUNCS[np.floor_divide].kernel("cuda")
def _exact_quotient(a: Any, b: Any) -> Any:
    """CuPy's own is floor(a / b), which makes 1 // 0.1 ten, though 0.1 is a little more than a tenth."""
    if not is_float(rest := np.fmod(a, b)):
        return NotImplemented
    quotient = np.rint((a - rest) / b) - ((rest != 0) & ((rest < 0) != (b < 0)))
    return np.where(xp(rest).asarray(b == 0), a / b, quotient)


for _logical in (np.logical_and, np.logical_or, np.logical_xor, np.logical_not):  # CuPy's refuse complex numbers
    UFUNCS[_logical].kernel("cuda")(
        lambda *args, ufunc=_logical: ufunc(*[x != 0 for x in args]) if any(map(is_complex, args)) else NotImplemented
    )


@op
def where(condition: Array, a: Array | float, b: Array | float) -> Array:
    """a where the condition holds, b elsewhere. dy goes to the one that was chosen."""
    return xp(condition).where(condition, a, b)


where.backward(lambda dy, condition: where(condition, dy, 0), of="a")
where.backward(lambda dy, condition: where(condition, 0, dy), of="b")


@op
def clip(x: Array, low: Any, high: Any) -> Array:
    """min(max(x, low), high). Either bound may be None. dy goes to whichever came through: on a bound, x."""
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


clip.backward(lambda dy, y, x: where(y == x, dy, 0), of="x")
clip.backward(lambda dy, y, x, high: where((y != x) & (high is None or y != high), dy, 0), of="low")
clip.backward(lambda dy, y, x, high: where((y != x) & (y == high), dy, 0), of="high")


@op
def astype(x: Array, dtype: np.dtype[Any]) -> Array:
    """The same numbers in another dtype. The tape converts the gradient back."""
    return x.astype(dtype, copy=False)


astype.backward(lambda dy: dy)


@op(differentiable=False)
def stop_gradient(x: Array) -> Array:
    """The same numbers, through which no gradient flows."""
    return x
