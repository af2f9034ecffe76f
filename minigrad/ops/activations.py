"""Functions of each number by itself. A backward takes y where that is enough, so that x can be freed."""

import math

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.ops.op import op

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


@op
def relu(x: Array) -> Array:
    """y = max(x, 0). NaN comes through."""
    return np.maximum(x, 0)


@relu.backward
@op
def relu_backward(dy: Array, y: Array) -> Array:
    """dx = dy where y > 0."""
    return np.where(y <= 0, 0, dy)


def _slopes(x: Array, below: float | Array) -> Array:
    """1 where x > 0, else `below`. NumPy's `where` is several times slower on a mask that it cannot predict."""
    positive = (x > 0).astype(x.dtype)
    return positive + (1 - positive) * below


@op
def leaky_relu(x: Array, slope: float | Array) -> Array:
    """y = x where x > 0, else slope · x. An array of slopes broadcasts against x."""
    return x * _slopes(x, slope)


@leaky_relu.backward(of="x")
@op
def leaky_relu_backward(dy: Array, x: Array, slope: float | Array) -> Array:
    """dx = dy where x > 0, else slope · dy."""
    return dy * _slopes(x, slope)


@op
def relu6(x: Array) -> Array:
    """y = min(max(x, 0), 6)."""
    return np.minimum(np.maximum(x, 0), 6)


@relu6.backward
@op
def relu6_backward(dy: Array, y: Array) -> Array:
    """dx = dy where 0 < y < 6."""
    return np.where((y <= 0) | (y >= 6), 0, dy)


@op
def elu(x: Array, alpha: float = 1.0) -> Array:
    """y = x where x > 0, else α · (eˣ − 1)."""
    return np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0))


@elu.backward
@op
def elu_backward(dy: Array, x: Array, alpha: float = 1.0) -> Array:
    """dx = dy where x > 0, else dy · α · eˣ."""
    return dy * _slopes(x, alpha * np.exp(np.minimum(x, 0)))


@op
def selu(x: Array, alpha: float = SELU_ALPHA, scale: float = SELU_SCALE) -> Array:
    """y = scale · elu(x, α)."""
    return scale * elu(x, alpha)


@selu.backward
def selu_backward(dy: Array, x: Array, alpha: float = SELU_ALPHA, scale: float = SELU_SCALE) -> Array:
    """dx = scale · elu′(x, α) · dy."""
    return scale * elu_backward(dy, x, alpha)


@op
def sigmoid(x: Array) -> Array:
    """y = 1 / (1 + e⁻ˣ), written as eˣ / (1 + eˣ) for negative x so that no exponent is positive."""
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))


@sigmoid.backward
@op
def sigmoid_backward(dy: Array, y: Array) -> Array:
    """dx = dy · y · (1 − y)."""
    return dy * y * (1 - y)


@op
def tanh(x: Array) -> Array:
    """y = tanh x."""
    return np.tanh(x)


@tanh.backward
@op
def tanh_backward(dy: Array, y: Array) -> Array:
    """dx = dy · (1 − y²)."""
    return dy * (1 - y * y)


@op
def silu(x: Array) -> Array:
    """y = x · σ(x)."""
    return x * sigmoid(x)


@silu.backward
@op
def silu_backward(dy: Array, x: Array) -> Array:
    """dx = dy · σ(x) · (1 + x · (1 − σ(x)))."""
    gate = sigmoid(x)
    return dy * gate * (1 + x * (1 - gate))


@op
def softplus(x: Array, beta: float = 1.0, threshold: float = math.inf) -> Array:
    """y = log(1 + exp(βx)) / β, and x itself where βx > threshold."""
    scaled = beta * x
    smooth = np.maximum(scaled, 0) + np.log1p(np.exp(-abs(scaled)))
    return np.where(scaled > threshold, x, smooth / beta)


@softplus.backward
def softplus_backward(dy: Array, x: Array, beta: float = 1.0, threshold: float = math.inf) -> Array:
    """dx = dy · σ(βx), and dy itself where βx > threshold."""
    return np.where(beta * x > threshold, dy, dy * sigmoid(beta * x))


@op
def mish(x: Array) -> Array:
    """y = x · tanh(softplus(x))."""
    return x * tanh(softplus(x))


@mish.backward
@op
def mish_backward(dy: Array, x: Array) -> Array:
    """dx = dy · (t + x · (1 − t²) · σ(x)), where t = tanh(softplus(x))."""
    gate = tanh(softplus(x))
    return dy * (gate + x * (1 - gate * gate) * sigmoid(x))


@op
def hardsigmoid(x: Array) -> Array:
    """y = relu6(x + 3) / 6."""
    return relu6(x + 3) / 6


@hardsigmoid.backward
@op
def hardsigmoid_backward(dy: Array, x: Array) -> Array:
    """dx = dy / 6 where |x| < 3."""
    return np.where(abs(x) < 3, dy / 6, 0)


@op
def hardswish(x: Array) -> Array:
    """y = x · hardsigmoid(x)."""
    return x * hardsigmoid(x)


@hardswish.backward
@op
def hardswish_backward(dy: Array, x: Array) -> Array:
    """dx = dy · hardsigmoid(x) + x · hardsigmoid′(x) · dy."""
    return dy * hardsigmoid(x) + x * hardsigmoid_backward(dy, x)
