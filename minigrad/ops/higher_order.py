"""The backwards of some backwards, so that a second derivative runs on kernels too.

None of this is needed for a right result: without it, the tape differentiates the references.
"""

from math import prod
from typing import Any

from minigrad.backend.arrays import Array
from minigrad.ops import activations, gaussian
from minigrad.ops.channels import per_channel
from minigrad.ops.conv import add_channel_bias, channel_sum
from minigrad.ops.linear import linear, linear_backward
from minigrad.ops.matrices import matmul
from minigrad.ops.op import Op
from minigrad.ops.shapes import broadcast


def _own_backward(op: Op) -> None:
    """dx = dy · f′ is linear in dy, number by number, so the gradient of dy is the same op again."""
    op.backward(lambda ddx, dx, dy, *kept: op(ddx, *kept), of="dy")


for _name in ("relu", "relu6", "leaky_relu", "elu", "sigmoid", "tanh", "silu", "mish", "hardsigmoid", "hardswish"):
    _own_backward(getattr(activations, f"{_name}_backward"))
_own_backward(gaussian.gelu_backward)
_own_backward(gaussian.gelu_tanh_backward)

# Where the slope is constant between corners, it has no gradient.
activations.relu_backward.backward(lambda ddx: None, of="y")
activations.relu6_backward.backward(lambda ddx: None, of="y")
activations.leaky_relu_backward.backward(lambda ddx: None, of="x")
activations.hardsigmoid_backward.backward(lambda ddx: None, of="x")
activations.tanh_backward.backward(lambda ddx, dy, y: ddx * dy * (-2 * y), of="y")
activations.sigmoid_backward.backward(lambda ddx, dy, y: ddx * dy * (1 - 2 * y), of="y")

add_channel_bias.backward(lambda dy: dy, of="x")
add_channel_bias.backward(channel_sum, of="bias")
channel_sum.backward(lambda ddbias, dbias, dy: broadcast(per_channel(ddbias, dy), dy.shape))

linear_backward.signature.fills_zeros = False


@linear_backward.backward(of="dy")
def _(gradients: tuple[Any, Any, Any], results: Any, dy: Array, x: Array, weight: Array, need_dx: bool) -> Array:
    """ddx · weightᵀ + x · ddweightᵀ + ddbias"""
    ddx, ddweight, ddbias = gradients
    if ddx is None:
        return broadcast(ddbias, dy.shape) if ddweight is None else linear(x, ddweight, ddbias)
    through_dx = linear(ddx, weight, ddbias)
    return through_dx if ddweight is None else through_dx + linear(x, ddweight, None)


@linear_backward.backward(of="x")
def _(gradients: tuple[Any, Any, Any], results: Any, dy: Array, *_: Any) -> Array | None:
    """dy · ddweight"""
    return None if gradients[1] is None else linear(dy, gradients[1].T, None)


@linear_backward.backward(of="weight")
def _(gradients: tuple[Any, Any, Any], results: Any, dy: Array, x: Array, *_: Any) -> Array | None:
    """dyᵀ · ddx"""
    ddx, rows = gradients[0], prod(x.shape[:-1])
    return None if ddx is None else matmul(dy.reshape(rows, dy.shape[-1]).T, ddx.reshape(rows, x.shape[-1]))
