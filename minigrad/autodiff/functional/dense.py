"""The dense product, table look-up and the norms as functions."""

from math import prod
from typing import Any

import numpy as np

from minigrad.autodiff.elementwise import array_like, astype, floats
from minigrad.autodiff.functional.arguments import axis_of, optional, require
from minigrad.autodiff.shapes import broadcast_to, reshape
from minigrad.backend.arrays import beside
from minigrad.errors import InputTypeError
from minigrad.ops import embedding as embedding_ops
from minigrad.ops import linear as linear_ops
from minigrad.ops import norm as ops
from minigrad.ops.indices import check_indices
from minigrad.ops.shapes import broadcasts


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
    return linear_ops.linear(x, weight, optional("linear", "bias", bias, weight.shape[:1], weight))


def embedding(ids: Any, weight: Any) -> Any:
    """y = weight[ids], with weight (N, C). Unlike indexing, it refuses an id outside [0, N) on every backend."""
    ids, weight = array_like(ids), floats(weight)
    require(weight.ndim == 2, "embedding", "weight (N, C)", weight=weight)
    if ids.dtype.kind not in "iu":
        raise InputTypeError(f"embedding needs integer ids, but got {ids.dtype}.")
    ids = astype(ids, np.int64)
    check_indices(ids, len(weight), None)
    return embedding_ops.embedding(weight, beside(ids, weight))


def _vector(function: str, values: Any, shape: tuple[int, ...]) -> Any:
    if values.shape != shape:
        require(broadcasts(values.shape, shape), function, f"a weight and bias that broadcast to {shape}", one=values)
        values = broadcast_to(values, shape)
    return values if len(shape) == 1 else reshape(values, -1)


def _over_last_axes(name: str, op: Any, x: Any, axis: int, eps: float, *affine: Any) -> Any:
    """Run a norm of the last axis on the axes from `axis` onwards, merged into one."""
    x = floats(x)
    axis = axis_of(x, axis)
    shape = x.shape[axis:]
    vectors = [None if values is None else _vector(name, floats(values, x), shape) for values in affine]
    if len(shape) == 1:
        return op(x, *vectors, float(eps))[0]
    return reshape(op(reshape(x, (*x.shape[:axis], prod(shape))), *vectors, float(eps))[0], x.shape)


def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, axis: int = -1) -> Any:
    """y = (x − mean) / √(variance + eps) · weight + bias, with means over the axes from `axis` to the last."""
    return _over_last_axes("layer_norm", ops.layer_norm, x, axis, eps, weight, bias)


def rms_norm(x: Any, weight: Any = None, eps: float = 1e-6, axis: int = -1) -> Any:
    """y = x / √(mean(x²) + eps) · weight, with means over the axes from `axis` to the last."""
    return _over_last_axes("rms_norm", ops.rms_norm, x, axis, eps, weight)


def _channel_values(function: str, x: Any, **arrays: Any) -> list[Any]:
    require(x.ndim >= 2, function, "x (B, C, ...)", x=x)
    return [optional(function, name, array, x.shape[1:2], x) for name, array in arrays.items()]


def group_norm(x: Any, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    """`layer_norm` of each group of channels of x (B, C, ...), with a weight and a bias for each channel."""
    x = floats(x)
    weight, bias = _channel_values("group_norm", x, weight=weight, bias=bias)
    require(groups > 0 and x.shape[1] % groups == 0, "group_norm", f"channels that {groups} groups divide", x=x)
    return ops.group_norm(x, int(groups), weight, bias, float(eps))[0]


def instance_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    """`group_norm` with a group for each channel."""
    return group_norm(x, x.shape[1] if x.ndim > 1 else 0, weight, bias, eps)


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
    return ops.normalize_channels(x, weight, bias, mean, variance, float(eps))[0]
