"""The dense product, table look-up and the norms as functions."""

from math import prod
from typing import Any

import numpy as np

from minigrad.autodiff.elementwise import array_like, astype, floats
from minigrad.autodiff.functional.arguments import axis_of, has_gradient, optional, require
from minigrad.autodiff.pairs import Pair, pair
from minigrad.autodiff.shapes import broadcast_to, reshape
from minigrad.backend.arrays import Array, beside
from minigrad.errors import InputTypeError
from minigrad.ops import embedding as embedding_ops
from minigrad.ops import linear as linear_ops
from minigrad.ops import norm as ops
from minigrad.ops.channels import per_channel
from minigrad.ops.indices import check_indices
from minigrad.ops.shapes import broadcasts

_linear = Pair(
    "linear",
    linear_ops.linear,
    lambda needs, dy, y, x, weight, bias: linear_ops.linear_backward(dy, x, weight, needs[0]),
)


def linear(x: Any, weight: Any, bias: Any = None) -> Any:
    """y = x · weightᵀ + bias, with x (..., in), weight (out, in) and bias (out,)."""
    weight = floats(weight)
    x = floats(x, weight)
    require(
        weight.ndim == 2 and x.shape[-1:] == weight.shape[1:],
        "linear",
        "x (..., in) and weight (out, in)",
        x=x,
        weight=weight,
    )
    return _linear(x, weight, optional("linear", "bias", bias, weight.shape[:1], weight))


def _look_up(weight: Array, ids: Array) -> Array:
    check_indices(ids, len(weight), None)
    return embedding_ops.embedding(weight, beside(ids, weight))


_embedding = pair(
    _look_up,
    lambda dy, y, weight, ids: embedding_ops.embedding_backward(dy, beside(ids, dy), len(weight)),
    name="embedding",
)


def embedding(ids: Any, weight: Any) -> Any:
    """y = weight[ids], with weight (N, C). Unlike indexing, it refuses an id outside [0, N) on every backend."""
    ids, weight = array_like(ids), floats(weight)
    require(weight.ndim == 2, "embedding", "weight (N, C)", weight=weight)
    if ids.dtype.kind not in "iu":
        raise InputTypeError(f"embedding needs integer ids, but got {ids.dtype}.")
    return _embedding(weight, astype(ids, np.int64))


_layer_norm = pair(
    ops.layer_norm, lambda dy, y, x, weight, bias, eps: ops.layer_norm_backward(dy, x, y[1], y[2], weight), outputs=1
)
_rms_norm = pair(ops.rms_norm, lambda dy, y, x, weight, eps: ops.rms_norm_backward(dy, x, y[1], weight), outputs=1)


def _vector(function: str, values: Any, shape: tuple[int, ...]) -> Any:
    if values.shape != shape:
        require(broadcasts(values.shape, shape), function, f"a weight and bias that broadcast to {shape}", one=values)
        values = broadcast_to(values, shape)
    return values if len(shape) == 1 else reshape(values, -1)


def _over_last_axes(name: str, joined: Any, x: Any, axis: int, eps: float, *affine: Any) -> Any:
    """Run a norm of the last axis on the axes from `axis` onwards, merged into one."""
    x = floats(x)
    axis = axis_of(x, axis)
    shape = x.shape[axis:]
    vectors = [None if values is None else _vector(name, floats(values, x), shape) for values in affine]
    if len(shape) == 1:
        return joined(x, *vectors, float(eps))
    return reshape(joined(reshape(x, (*x.shape[:axis], prod(shape))), *vectors, float(eps)), x.shape)


def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, axis: int = -1) -> Any:
    """y = (x − mean) / √(variance + eps) · weight + bias, with means over the axes from `axis` to the last."""
    return _over_last_axes("layer_norm", _layer_norm, x, axis, eps, weight, bias)


def rms_norm(x: Any, weight: Any = None, eps: float = 1e-6, axis: int = -1) -> Any:
    """y = x / √(mean(x²) + eps) · weight, with means over the axes from `axis` to the last."""
    return _over_last_axes("rms_norm", _rms_norm, x, axis, eps, weight)


_group_norm = pair(
    lambda x, weight, bias, groups, eps: ops.group_norm(x, groups, weight, bias, eps),
    lambda dy, y, x, weight, *_: ops.group_norm_backward(dy, x, y[1], y[2], weight),
    name="group_norm",
    outputs=1,
)


def _channel_values(function: str, x: Any, **arrays: Any) -> list[Any]:
    require(x.ndim >= 2, function, "x (B, C, ...)", x=x)
    return [optional(function, name, array, x.shape[1:2], x) for name, array in arrays.items()]


def group_norm(x: Any, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    """`layer_norm` of each group of channels of x (B, C, ...), with a weight and a bias for each channel."""
    x = floats(x)
    weight, bias = _channel_values("group_norm", x, weight=weight, bias=bias)
    require(groups > 0 and x.shape[1] % groups == 0, "group_norm", f"channels that {groups} groups divide", x=x)
    return _group_norm(x, weight, bias, int(groups), float(eps))


def instance_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    """`group_norm` with a group for each channel."""
    return group_norm(x, x.shape[1] if x.ndim > 1 else 0, weight, bias, eps)


def _normalize_channels(x: Array, weight: Any, bias: Any, mean: Any, variance: Any, eps: float) -> tuple[Array, ...]:
    # A copy, because a running mean may move before the backward pass.
    mean, variance = ops.channel_moments(x) if mean is None else (mean.copy(), variance)
    inverse_std = ops.inverse_sqrt(variance, eps)
    return ops.batch_norm(x, mean, inverse_std, weight, bias), mean, inverse_std


_batch_norm = pair(
    _normalize_channels,
    lambda dy, y, x, weight, bias, mean, *_: ops.batch_norm_backward(dy, x, y[1], y[2], weight, mean is None),
    name="batch_norm",
    outputs=1,
)


def batch_norm(
    x: Any, mean: Any = None, variance: Any = None, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    """y = (x − mean) / √(variance + eps) · weight + bias, with x (B, C, ...) and the others (C,).

    Without `mean` and `variance` it takes the batch's own. It keeps no running statistics: the layers do that.
    """
    if (mean is None) != (variance is None):
        raise InputTypeError("batch_norm needs both `mean` and `variance`, or neither.")
    x = floats(x)
    weight, bias, mean, variance = _channel_values(
        "batch_norm", x, weight=weight, bias=bias, mean=mean, variance=variance
    )
    if has_gradient(mean) or has_gradient(variance):  # the op treats given statistics as constants
        y = (x - per_channel(mean, x)) * per_channel((1 if weight is None else weight) / np.sqrt(variance + eps), x)
        return y if bias is None else y + per_channel(bias, x)
    return _batch_norm(x, weight, bias, mean, variance, float(eps))
