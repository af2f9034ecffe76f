"""Functions of each number by itself. A backward takes y where that is enough, so that x can be freed."""

import math
from functools import cache

import numpy as np

from minigrad.backend.arrays import Array, xp
from minigrad.backend.dispatch import op

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805

_GELU_SLOPE = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715
_GAUSS_FLAT = 30.0  # past this, exp(−x²/2) is as good as 0; clipping there keeps x² and x³ finite
_ERF_FLAT = 6.0  # erf(6) rounds to 1 in float64


@op
def relu(x: Array) -> Array:
    """y = max(x, 0). NaN comes through."""
    return xp(x).maximum(x, 0)


@op
def relu_backward(dy: Array, y: Array) -> Array:
    """dx = dy where y > 0."""
    return xp(dy).where(y <= 0, 0, dy)


def _slopes(x: Array, below: float | Array) -> Array:
    """1 where x > 0, else `below`. NumPy's `where` is several times slower on a mask that it cannot predict."""
    positive = (x > 0).astype(x.dtype)
    return positive + (1 - positive) * below


@op
def leaky_relu(x: Array, slope: float | Array) -> Array:
    """y = x where x > 0, else slope · x. An array of slopes broadcasts against x."""
    return x * _slopes(x, slope)


@op
def leaky_relu_backward(dy: Array, x: Array, slope: float | Array) -> Array:
    """dx = dy where x > 0, else slope · dy."""
    return dy * _slopes(x, slope)


@op
def relu6(x: Array) -> Array:
    """y = min(max(x, 0), 6)."""
    return xp(x).minimum(xp(x).maximum(x, 0), 6)


@op
def relu6_backward(dy: Array, y: Array) -> Array:
    """dx = dy where 0 < y < 6."""
    return xp(dy).where((y <= 0) | (y >= 6), 0, dy)


@op
def elu(x: Array, alpha: float = 1.0) -> Array:
    """y = x where x > 0, else α · (eˣ − 1)."""
    library = xp(x)
    return library.maximum(x, 0) + alpha * library.expm1(library.minimum(x, 0))


@op
def elu_backward(dy: Array, x: Array, alpha: float = 1.0) -> Array:
    """dx = dy where x > 0, else dy · α · eˣ."""
    library = xp(dy)
    return dy * _slopes(x, alpha * library.exp(library.minimum(x, 0)))


def selu(x: Array, alpha: float = SELU_ALPHA, scale: float = SELU_SCALE) -> Array:
    """y = scale · elu(x, α)."""
    return scale * elu(x, alpha)


def selu_backward(dy: Array, x: Array, alpha: float = SELU_ALPHA, scale: float = SELU_SCALE) -> Array:
    """dx = scale · elu′(x, α) · dy."""
    return scale * elu_backward(dy, x, alpha)


@op
def sigmoid(x: Array) -> Array:
    """y = 1 / (1 + e⁻ˣ), written as eˣ / (1 + eˣ) for negative x so that no exponent is positive."""
    library = xp(x)
    return library.exp(library.minimum(x, 0)) / (1 + library.exp(-abs(x)))


@op
def sigmoid_backward(dy: Array, y: Array) -> Array:
    """dx = dy · y · (1 − y)."""
    return dy * y * (1 - y)


@op
def tanh(x: Array) -> Array:
    """y = tanh x."""
    return xp(x).tanh(x)


@op
def tanh_backward(dy: Array, y: Array) -> Array:
    """dx = dy · (1 − y²)."""
    return dy * (1 - y * y)


@op
def silu(x: Array) -> Array:
    """y = x · σ(x)."""
    return x * sigmoid(x)


@op
def silu_backward(dy: Array, x: Array) -> Array:
    """dx = dy · σ(x) · (1 + x · (1 − σ(x)))."""
    gate = sigmoid(x)
    return dy * gate * (1 + x * (1 - gate))


def softplus(x: Array, beta: float = 1.0, threshold: float = math.inf) -> Array:
    """y = log(1 + exp(βx)) / β, and x itself where βx > threshold."""
    library, scaled = xp(x), beta * x
    smooth = library.maximum(scaled, 0) + library.log1p(library.exp(-abs(scaled)))
    return library.where(scaled > threshold, x, smooth / beta)


def softplus_backward(dy: Array, x: Array, beta: float = 1.0, threshold: float = math.inf) -> Array:
    """dx = dy · σ(βx), and dy itself where βx > threshold."""
    return xp(dy).where(beta * x > threshold, dy, dy * sigmoid(beta * x))


@op
def mish(x: Array) -> Array:
    """y = x · tanh(softplus(x))."""
    return x * tanh(softplus(x))


@op
def mish_backward(dy: Array, x: Array) -> Array:
    """dx = dy · (t + x · (1 − t²) · σ(x)), where t = tanh(softplus(x))."""
    gate = tanh(softplus(x))
    return dy * (gate + x * (1 - gate * gate) * sigmoid(x))


@op
def hardsigmoid(x: Array) -> Array:
    """y = relu6(x + 3) / 6."""
    return relu6(x + 3) / 6


@op
def hardsigmoid_backward(dy: Array, x: Array) -> Array:
    """dx = dy / 6 where |x| < 3."""
    return xp(dy).where(abs(x) < 3, dy / 6, 0)


@op
def hardswish(x: Array) -> Array:
    """y = x · hardsigmoid(x)."""
    return x * hardsigmoid(x)


@op
def hardswish_backward(dy: Array, x: Array) -> Array:
    """dx = dy · hardsigmoid(x) + x · hardsigmoid′(x) · dy."""
    return dy * hardsigmoid(x) + x * hardsigmoid_backward(dy, x)


def sine(x: Array) -> Array:
    """y = sin x."""
    return xp(x).sin(x)


def sine_backward(dy: Array, x: Array) -> Array:
    """dx = dy · cos x."""
    return dy * cosine(x)


def cosine(x: Array) -> Array:
    """y = cos x."""
    return xp(x).cos(x)


def cosine_backward(dy: Array, x: Array) -> Array:
    """dx = −dy · sin x."""
    return -dy * sine(x)


@op
def gelu(x: Array) -> Array:
    """y = x · Φ(x), where Φ is the distribution function of the standard normal."""
    return x * _normal_cdf(x)


@op
def gelu_backward(dy: Array, x: Array) -> Array:
    """dx = dy · (Φ(x) + x · φ(x)), where φ is the density of the standard normal."""
    x = xp(x).clip(x, -_GAUSS_FLAT, _GAUSS_FLAT)
    density = xp(x).exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return dy * (_normal_cdf(x) + x * density)


def _normal_cdf(x: Array) -> Array:
    return 0.5 * (1 + erf(x * math.sqrt(0.5)))


@op
def gelu_tanh(x: Array) -> Array:
    """y = x · (1 + t) / 2, where t = tanh(√(2/π) · (x + 0.044715 x³))."""
    return 0.5 * x * (1 + _gelu_gate(xp(x).clip(x, -_GAUSS_FLAT, _GAUSS_FLAT)))


@op
def gelu_tanh_backward(dy: Array, x: Array) -> Array:
    """dx = dy · (1 + t + x · (1 − t²) · √(2/π) · (1 + 3 · 0.044715 x²)) / 2."""
    x = xp(x).clip(x, -_GAUSS_FLAT, _GAUSS_FLAT)
    gate = _gelu_gate(x)
    return 0.5 * dy * (1 + gate + x * (1 - gate * gate) * _GELU_SLOPE * (1 + 3 * _GELU_CUBIC * x * x))


def _gelu_gate(x: Array) -> Array:
    return xp(x).tanh(_GELU_SLOPE * x * (1 + _GELU_CUBIC * x * x))


@op
def erf(x: Array) -> Array:
    """The error function, which NumPy lacks, to the precision of x's dtype.

    With a = |x|, erf(a) = 1 − exp(−a · (a + g(a))) for a function g so smooth that a polynomial in
    t = 3 (2 − a) / (6 + 2a), which runs from 1 to −2/3 as a runs from 0 to 6, follows it to the last digits.
    """
    library = xp(x)
    a = library.minimum(abs(x), _ERF_FLAT)
    t = (6 - 3 * a) / (6 + 2 * a)
    g = library.zeros_like(t)
    for coefficient in _erf_polynomial(20 if x.dtype.itemsize > 4 else 9):
        g *= t
        g += coefficient
    return library.copysign(library.expm1(-a * (a + g)), x)


def erf_backward(dy: Array, x: Array) -> Array:
    """dx = dy · 2/√π · exp(−x²)."""
    x = xp(x).clip(x, -_GAUSS_FLAT, _GAUSS_FLAT)
    return dy * (2 / math.sqrt(math.pi)) * xp(x).exp(-x * x)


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
