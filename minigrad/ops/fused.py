"""Neighbouring ops as one, so that a kernel can do them in one pass. Here they are just one after the other."""

from minigrad.backend.arrays import Array
from minigrad.ops import activations
from minigrad.ops.gaussian import gelu, gelu_tanh
from minigrad.ops.linear import linear, linear_backward
from minigrad.ops.norm import batch_norm, batch_norm_backward
from minigrad.ops.op import op
from minigrad.ops.pool import max_pool, max_pool_backward
from minigrad.ops.windows import Padding, Sizes

Window = tuple[Sizes, Sizes, Padding, Sizes]  # kernel, stride, padding, dilation

# Those that the kernels of the dense product can apply.
ACTIVATIONS = {
    each.name: each
    for each in (activations.relu, activations.sigmoid, activations.tanh, activations.silu, gelu, gelu_tanh)
}


@op(returns="y kept", outputs=1)
def linear_activation(x: Array, weight: Array, bias: Array | None, activation: str) -> tuple[Array, Array]:
    """y = activation(linear(x)), and what the activation's backward takes: y again, or the linear layer's output."""
    z = linear(x, weight, bias)
    y = ACTIVATIONS[activation](z)
    return y, y if "y" in ACTIVATIONS[activation].backwards[0].keeps else z


@linear_activation.backward
@op
def linear_activation_backward(
    dy: Array, kept: Array, x: Array, weight: Array, activation: str, need_dx: bool
) -> tuple[Array | None, Array, Array]:
    """dx, dweight, dbias."""
    return linear_backward(ACTIVATIONS[activation].backwards[0].function(dy, kept), x, weight, need_dx)


@op
def batch_norm_relu(x: Array, mean: Array, inverse_std: Array, weight: Array | None, bias: Array | None) -> Array:
    """y = relu(batch_norm(x))."""
    return activations.relu(batch_norm(x, mean, inverse_std, weight, bias))


@op
def batch_norm_relu_backward(
    dy: Array, y: Array, x: Array, mean: Array, inverse_std: Array, weight: Array | None, from_batch: bool
) -> tuple[Array, Array, Array]:
    """dx, dweight, dbias."""
    return batch_norm_backward(activations.relu_backward(dy, y), x, mean, inverse_std, weight, from_batch)


@op
def batch_norm_relu_pool(
    x: Array, mean: Array, inverse_std: Array, weight: Array | None, bias: Array | None, window: Window
) -> tuple[Array, Array]:
    """y, winner = max_pool(relu(batch_norm(x)))."""
    return max_pool(batch_norm_relu(x, mean, inverse_std, weight, bias), *window)


@op
def batch_norm_relu_pool_backward(
    dy: Array,
    y: Array,
    winner: Array,
    x: Array,
    mean: Array,
    inverse_std: Array,
    weight: Array | None,
    from_batch: bool,
    window: Window,
) -> tuple[Array, Array, Array]:
    """dx, dweight, dbias. Only winners get a gradient, and a winner's ReLU gave y, so the others' need not be kept."""
    dnormalized = max_pool_backward(activations.relu_backward(dy, y), winner, x.shape, *window)
    return batch_norm_backward(dnormalized, x, mean, inverse_std, weight, from_batch)
