"""Functions in which one array scales another, so that both get a gradient."""

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.ops.activations import leaky_relu, leaky_relu_backward, sigmoid, sigmoid_backward, tanh, tanh_backward
from minigrad.ops.op import op
from minigrad.ops.shapes import broadcast_backward


def scale_backward(dy: Array, x: Array, weight: Array) -> tuple[Array, Array]:
    """For y = x · weight:  dx = dy · weight,  dweight = Σ dy · x."""
    return dy * weight, broadcast_backward(dy * x, weight.shape)


@op
def prelu(x: Array, slope: Array) -> Array:
    """`leaky_relu` with an array of slopes, which broadcasts against x."""
    return leaky_relu(x, slope)


@prelu.backward
def prelu_backward(dy: Array, x: Array, slope: Array) -> tuple[Array, Array]:
    """dx, and dslope = Σ dy · min(x, 0)."""
    return leaky_relu_backward(dy, x, slope), broadcast_backward(dy * np.minimum(x, 0), slope.shape)


def swish(x: Array, beta: Array) -> Array:
    """y = x · σ(βx)."""
    return x * sigmoid(beta * x)


def swish_backward(dy: Array, x: Array, beta: Array) -> tuple[Array, Array]:
    """With dz = dy · x · σ′(βx):  dx = dy · σ(βx) + dz · β,  dβ = Σ dz · x."""
    gate = sigmoid(beta * x)
    through_gate, dbeta = scale_backward(sigmoid_backward(dy * x, gate), x, beta)
    return dy * gate + through_gate, dbeta


def dynamic_tanh(x: Array, alpha: Array, weight: Array, bias: Array) -> Array:
    """y = weight · tanh(αx) + bias."""
    return weight * tanh(alpha * x) + bias


def dynamic_tanh_backward(dy: Array, x: Array, alpha: Array, weight: Array) -> tuple[Array, Array, Array, Array]:
    """dx, dα, dweight, dbias: back through the scaling, the tanh and the other scaling."""
    squashed = tanh(alpha * x)
    dsquashed, dweight = scale_backward(dy, squashed, weight)
    dx, dalpha = scale_backward(tanh_backward(dsquashed, squashed), x, alpha)
    return dx, dalpha, dweight, broadcast_backward(dy, weight.shape)


@op
def glu(x: Array, axis: int) -> Array:
    """y = a · σ(b), where a and b are the halves of x along `axis`."""
    a, b = np.split(x, 2, axis)
    return a * sigmoid(b)


@glu.backward
def glu_backward(dy: Array, x: Array, axis: int) -> Array:
    """da = dy · σ(b),  db = dy · a · σ′(b)."""
    a, b = np.split(x, 2, axis)
    gate = sigmoid(b)
    return np.concatenate([dy * gate, sigmoid_backward(dy * a, gate)], axis)
