"""Exponentials and activations on whole vectors.

The C library's functions take one number at a time and are ten times slower than these polynomials, which are good
to a few units in the last place of a float32 (erf and GELU's slope to 3e-7 absolute). NaN comes through.
"""

import math

from ..runtime.compiling import inline
from .vectors import Vector, as_exponent, magnitude, where

_ROUNDER = 1.5 * 2**23 + 127  # adding it rounds to an integer, and leaves that plus the exponent's bias in the low bits
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4  # n · high is exact
_LOG2_E = 1 / math.log(2)
_ROOT_2 = math.sqrt(2)
_GELU_SCALE, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715

IDENTITY, RELU, SIGMOID, TANH, GELU, GELU_TANH, SILU, ERF = range(8)
ACTIVATIONS = {"relu": RELU, "sigmoid": SIGMOID, "tanh": TANH, "gelu": GELU, "gelu_tanh": GELU_TANH, "silu": SILU}


@inline
def exp(x: Vector) -> Vector:
    """eˣ = 2ⁿ · eʳ with |r| ≤ ln 2 / 2, for x ≤ 88. It is 0 from −88 down. Coefficients from Cephes."""
    x = where(x < -88, -88, x)
    biased = x * _LOG2_E + _ROUNDER
    n = biased - _ROUNDER
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    tail = ((1.9875691500e-4 * r + 1.3981999507e-3) * r + 8.3334519073e-3) * r + 4.1665795894e-2
    return ((((tail * r + 1.6666665459e-1) * r + 0.5) * r + 1) * r + 1) * as_exponent(biased)


@inline
def relu(x: Vector) -> Vector:
    return where(x < 0, 0, x)


@inline
def relu_backward(dy: Vector, y: Vector) -> Vector:
    return where((y > 0) | (y != y), dy, 0)


@inline
def sigmoid(x: Vector) -> Vector:
    small = exp(0 - magnitude(x))
    return where(x < 0, small, 1) / (1 + small)


@inline
def tanh(x: Vector) -> Vector:
    """From e^(−2|x|), except near 0, where 1 − e^(−2|x|) would cancel and Taylor's series serves."""
    small, square = exp(-2 * magnitude(x)), x * x
    far = where(x < 0, small - 1, 1 - small) / (1 + small)
    series = ((62 / 2835 * square - 17 / 315) * square + 2 / 15) * square - 1 / 3
    return where(square < 0.09, x + x * square * series, far)


@inline
def _from_middle(x: Vector) -> Vector:
    """Φ(x) − ½, for the normal distribution Φ. A minimax fit of x · P(x²) / Q(x²) for |x| ≤ 5.5, and ±½ beyond."""
    s = x * x
    p = (((2.274932248e-8 * s + 6.352132076e-6) * s + 1.688271481e-4) * s + 4.677269634e-3) * s + 3.385278683e-2
    q = (((1.197503729e-6 * s + 7.364799647e-5) * s + 1.88445315e-3) * s + 2.86459529e-2) * s + 0.2515222709
    return where(s > 5.5**2, where(x < 0, -0.5, 0.5), x * (p * s + 0.3989422346) / (q * s + 1))


@inline
def _gelu_slope(x: Vector) -> Vector:
    """Φ(x) + x · Φ′(x), fitted likewise for |x| ≤ 6."""
    s = x * x
    p = (((1.908849814e-7 * s + 3.58505692e-5) * s + 2.418443649e-5) * s + 1.420917302e-2) * s - 3.074343589e-2
    q = (((8.887474362e-6 * s + 1.935199534e-4) * s + 3.528762922e-3) * s + 4.106470202e-2) * s + 0.2948057012
    return where(s > 6**2, where(x < 0, 0, 1), 0.5 + x * (p * s + 0.7978845326) / (q * s + 1))


@inline
def erf(x: Vector) -> Vector:
    value = 2 * _from_middle(x * _ROOT_2)
    return where(value < -1, -1, where(value > 1, 1, value))


@inline
def activation(kind: int, x: Vector) -> Vector:
    if kind == RELU:
        return relu(x)
    if kind == GELU:
        return x * (0.5 + _from_middle(x))
    if kind == TANH:
        return tanh(x)
    if kind == ERF:
        return erf(x)
    if kind == GELU_TANH:  # (1 + tanh u) / 2 = sigmoid 2u
        return x * sigmoid(_GELU_SCALE * x * (1 + _GELU_CUBIC * x * x))
    return sigmoid(x) if kind == SIGMOID else x * sigmoid(x)


@inline
def activation_backward(kind: int, dy: Vector, kept: Vector) -> Vector:
    """`kept` is the output of ReLU, sigmoid and tanh, and the input of the others."""
    if kind == RELU:
        return relu_backward(dy, kept)
    if kind == SIGMOID:
        return dy * kept * (1 - kept)
    if kind == TANH:
        return dy * (1 - kept * kept)
    if kind == GELU:
        return dy * _gelu_slope(kept)
    inner, slope = kept, kept
    if kind == GELU_TANH:
        kept = where(kept < -30, -30, where(kept > 30, 30, kept))  # flat out there, and infinity times 0 would be NaN
        inner = _GELU_SCALE * kept * (1 + _GELU_CUBIC * kept * kept)
        slope = _GELU_SCALE * kept * (1 + 3 * _GELU_CUBIC * kept * kept)
    gate = sigmoid(inner)
    return dy * gate * (1 + slope * (1 - gate))
