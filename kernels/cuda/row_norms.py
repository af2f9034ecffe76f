"""LayerNorm and RMSNorm."""

from .channels import Channels, sum_channels
from .launcher import Array, Source, each_row, new, one_each, suits

SOURCE = Source("row_norms.cu")


def _normalise(x: Array, weight: Array | None, bias: Array | None, mean: Array | None, eps: float) -> Array:
    y, inverse_std = new(*x.shape), new(*x.shape[:-1])
    size = inverse_std.size, x.shape[-1]
    SOURCE.launch("row_norm", each_row(*size), x, weight, bias, y, mean, inverse_std, *size, eps)
    return y, inverse_std


def layer_norm(x: Array, weight: Array | None, bias: Array | None, eps: float) -> Array:
    if not suits(x, weight, bias) or not one_each(x.shape[-1], weight, bias):
        return NotImplemented
    mean = new(*x.shape[:-1])
    y, inverse_std = _normalise(x, weight, bias, mean, eps)
    return y, mean, inverse_std


def layer_norm_backward(dy: Array, x: Array, mean: Array | None, inverse_std: Array, weight: Array | None) -> Array:
    if not suits(dy, x, mean, inverse_std, weight):
        return NotImplemented
    dx, shape = new(*x.shape), Channels(inverse_std.size, x.shape[-1], 1)
    arrays = dy, x, mean, inverse_std, weight, dx
    dweight, dbias = sum_channels(SOURCE, "row_norm_backward", shape, 2, *arrays, warps=shape.outer)
    return dx, dweight, dbias


def rms_norm(x: Array, weight: Array | None, eps: float) -> Array:
    return _normalise(x, weight, None, None, eps) if suits(x, weight) else NotImplemented


def rms_norm_backward(dy: Array, x: Array, inverse_rms: Array, weight: Array | None) -> Array:
    gradients = layer_norm_backward(dy, x, None, inverse_rms, weight)
    return gradients if gradients is NotImplemented else gradients[:2]


KERNELS = {kernel.__name__: kernel for kernel in (layer_norm, layer_norm_backward, rms_norm, rms_norm_backward)}
