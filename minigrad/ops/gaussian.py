"""The error function, and GELU, which is made of it."""

import math
from functools import cache

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.ops.op import op

_GELU_SLOPE = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715
_GAUSS_FLAT = 30.0  # past this, exp(−x²/2) is as good as 0; clipping there keeps x² and x³ finite
_ERF_FLAT = 6.0  # erf(6) rounds to 1 in float64


@op
def gelu(x: Array) -> Array:
    """y = x · Φ(x), where Φ is the distribution function of the standard normal."""
    return x * _normal_cdf(x)


@gelu.backward
@op
def gelu_backward(dy: Array, x: Array) -> Array:
    """dx = dy · (Φ(x) + x · φ(x)), where φ is the density of the standard normal."""
    x = np.clip(x, -_GAUSS_FLAT, _GAUSS_FLAT)
    density = np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return dy * (_normal_cdf(x) + x * density)


def _normal_cdf(x: Array) -> Array:
    return 0.5 * (1 + erf(x * math.sqrt(0.5)))


@op
def gelu_tanh(x: Array) -> Array:
    """y = x · (1 + t) / 2, where t = tanh(√(2/π) · (x + 0.044715 x³))."""
    return 0.5 * x * (1 + _gelu_gate(np.clip(x, -_GAUSS_FLAT, _GAUSS_FLAT)))


@gelu_tanh.backward
@op
def gelu_tanh_backward(dy: Array, x: Array) -> Array:
    """dx = dy · (1 + t + x · (1 − t²) · √(2/π) · (1 + 3 · 0.044715 x²)) / 2."""
    x = np.clip(x, -_GAUSS_FLAT, _GAUSS_FLAT)
    gate = _gelu_gate(x)
    return 0.5 * dy * (1 + gate + x * (1 - gate * gate) * _GELU_SLOPE * (1 + 3 * _GELU_CUBIC * x * x))


def _gelu_gate(x: Array) -> Array:
    return np.tanh(_GELU_SLOPE * x * (1 + _GELU_CUBIC * x * x))


@op
def erf(x: Array) -> Array:
    """The error function, which NumPy lacks, to the precision of x's dtype.

    With a = |x|, erf(a) = 1 − exp(−a · (a + g(a))) for a function g so smooth that a polynomial in
    t = 3 (2 − a) / (6 + 2a), which runs from 1 to −2/3 as a runs from 0 to 6, follows it to the last digits.
    """
    a = np.minimum(abs(x), _ERF_FLAT)
    t = (6 - 3 * a) / (6 + 2 * a)
    g = np.zeros_like(t)
    for coefficient in _erf_polynomial(20 if x.dtype.itemsize > 4 else 9):
        g *= t
        g += coefficient
    return np.copysign(np.expm1(-a * (a + g)), x)


@erf.backward
def erf_backward(dy: Array, x: Array) -> Array:
    """dx = dy · 2/√π · exp(−x²)."""
    x = np.clip(x, -_GAUSS_FLAT, _GAUSS_FLAT)
    return dy * (2 / math.sqrt(math.pi)) * np.exp(-x * x)


@cache
def _erf_polynomial(degree: int) -> list[float]:
    """The coefficients of g in t, highest first, fitted to the standard library's erf of single numbers."""

    def g(t: float) -> float:
        a = 6 * (1 - t) / (3 + 2 * t)
        return -(math.log1p(-math.erf(a)) if a < 0.5 else math.log(math.erfc(a))) / a - a

    nodes = (5 * np.polynomial.chebyshev.chebpts1(200) + 1) / 6
    values = np.array([g(t) for t in nodes])
    fit = np.polynomial.Chebyshev.fit(nodes, values, degree)
    fit += np.polynomial.Chebyshev.fit(nodes, values - fit(nodes), degree)  # takes out the first fit's rounding
    return fit.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()
