"""The derivatives of NumPy's element-by-element functions, each under the ufunc that is its forward.

A gradient here may have the shape of the output; `broadcast_backward` brings it back to that of an input.
"""

from collections.abc import Callable
from math import log, pi
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, xp
from minigrad.ops.activations import cosine_backward, sine_backward
from minigrad.ops.shapes import broadcast_backward

# y = f(x), and dx from (dy, y, x). None is a gradient of zero.
UNARY: dict[np.ufunc, Callable[[Any, Any, Any], Any]] = {
    np.negative: lambda dy, y, x: -dy,
    np.positive: lambda dy, y, x: dy,
    np.absolute: lambda dy, y, x: dy * np.sign(x),
    np.square: lambda dy, y, x: dy * (2 * x),
    np.sqrt: lambda dy, y, x: dy / (2 * y),
    np.cbrt: lambda dy, y, x: dy / (3 * y * y),
    np.reciprocal: lambda dy, y, x: -dy * y * y,
    np.exp: lambda dy, y, x: dy * y,
    np.exp2: lambda dy, y, x: dy * y * log(2),
    np.expm1: lambda dy, y, x: dy * np.exp(x),
    np.log: lambda dy, y, x: dy / x,
    np.log2: lambda dy, y, x: dy / (x * log(2)),
    np.log10: lambda dy, y, x: dy / (x * log(10)),
    np.log1p: lambda dy, y, x: dy / (1 + x),
    np.sin: lambda dy, y, x: sine_backward(dy, x),
    np.cos: lambda dy, y, x: cosine_backward(dy, x),
    np.tan: lambda dy, y, x: dy * (1 + y * y),
    np.arcsin: lambda dy, y, x: dy / np.sqrt(1 - x * x),
    np.arccos: lambda dy, y, x: -dy / np.sqrt(1 - x * x),
    np.arctan: lambda dy, y, x: dy / (1 + x * x),
    np.sinh: lambda dy, y, x: dy * np.cosh(x),
    np.cosh: lambda dy, y, x: dy * np.sinh(x),
    np.arcsinh: lambda dy, y, x: dy / np.hypot(x, 1),
    np.arccosh: lambda dy, y, x: dy / np.sqrt(x * x - 1),
    np.arctanh: lambda dy, y, x: dy / (1 - x * x),
    np.deg2rad: lambda dy, y, x: dy * (pi / 180),
    np.rad2deg: lambda dy, y, x: dy * (180 / pi),
    **dict.fromkeys((np.sign, np.floor, np.ceil, np.trunc, np.rint), lambda dy, y, x: None),
}


def _share(dy: Array, y: Array, mine: Array, other: Array) -> Array:
    """The gradient of a maximum or a minimum goes to the operand that won. A tie splits it."""
    return xp(dy).where(mine == other, dy * 0.5, dy * (mine == y))


def _power_backward_base(dy: Array, y: Array, a: Array, b: Any) -> Array:
    # a⁰ is 1 even at a = 0, where b · aᵇ⁻¹ would be 0 · ∞.
    return dy * b * a ** (b - 1 + (b == 0))


def _power_backward_exponent(dy: Array, y: Array, a: Any, b: Array) -> Array:
    # 0ᵇ does not change with b, so log 0 is replaced by log 1.
    return dy * y * np.log(a + (a == 0))


# y = f(a, b), and da and db, each from (dy, y, a, b).
BINARY: dict[np.ufunc, tuple[Callable[[Any, Any, Any, Any], Any], ...]] = {
    np.add: (lambda dy, y, a, b: dy, lambda dy, y, a, b: dy),
    np.subtract: (lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy),
    np.multiply: (lambda dy, y, a, b: dy * b, lambda dy, y, a, b: dy * a),
    np.divide: (lambda dy, y, a, b: dy / b, lambda dy, y, a, b: -broadcast_backward(dy * y, b.shape) / b),
    np.power: (_power_backward_base, _power_backward_exponent),
    np.remainder: (lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy * (a // b)),
    np.fmod: (lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy * np.rint((a - y) / b)),
    np.floor_divide: (lambda dy, y, a, b: None, lambda dy, y, a, b: None),
    np.heaviside: (lambda dy, y, a, b: None, lambda dy, y, a, b: dy * (a == 0)),
    np.copysign: (lambda dy, y, a, b: dy * np.sign(a) * np.sign(y), lambda dy, y, a, b: None),
    np.arctan2: (lambda dy, y, a, b: dy * b / (a * a + b * b), lambda dy, y, a, b: -dy * a / (a * a + b * b)),
    np.hypot: (lambda dy, y, a, b: dy * a / (y + (y == 0)), lambda dy, y, a, b: dy * b / (y + (y == 0))),
    np.logaddexp: (lambda dy, y, a, b: dy * np.exp(a - y), lambda dy, y, a, b: dy * np.exp(b - y)),
    np.logaddexp2: (lambda dy, y, a, b: dy * np.exp2(a - y), lambda dy, y, a, b: dy * np.exp2(b - y)),
    **dict.fromkeys(
        (np.maximum, np.minimum, np.fmax, np.fmin),
        (lambda dy, y, a, b: _share(dy, y, a, b), lambda dy, y, a, b: _share(dy, y, b, a)),
    ),
}


def where(condition: Array, a: Array | float, b: Array | float) -> Array:
    """a where the condition holds, b elsewhere."""
    return xp(condition).where(condition, a, b)


def where_backward(dy: Array, condition: Array, first: bool) -> Array:
    """The gradient of the first or the second choice: dy where it was chosen, 0 elsewhere."""
    return where(condition, dy, 0) if first else where(condition, 0, dy)


def clip(x: Array, low: Any, high: Any) -> Array:
    """min(max(x, low), high). Either bound may be None."""
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def clip_backward(dy: Array, y: Array, x: Array, high: Any, needs: list[bool]) -> list[Array | None]:
    """dy goes to whichever of x, low and high came through. On a bound, that is x."""
    inside = y == x
    at_high = high is not None and any(needs[1:]) and y == high
    return [
        dy * inside if needs[0] else None,
        dy * (~inside & (at_high == 0)) if needs[1] else None,
        dy * (~inside & at_high) if needs[2] else None,
    ]
