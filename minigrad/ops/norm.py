"""Normalisation. Every kind is the same two steps, and they differ in the axes that the means run over:

    r = 1 / √(variance + eps)           dweight = Σ dy · n,   dbias = Σ dy
    n = (x − mean) · r                  dn = dy · weight
    y = n · weight + bias               dx = r · (dn − mean(dn) − n · mean(dn · n))

Shifting or stretching x leaves n as it is, so those two directions drop out of the gradient.
"""

from math import prod
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.ops.channels import other_axes, per_channel
from minigrad.ops.op import op


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    """Summed in float64, since a long float32 sum loses digits. The mean of nothing is 0."""
    count = max(prod(x.shape[axis] for axis in axes), 1)
    return (x.sum(axes, dtype=np.float64, keepdims=True) / count).astype(x.dtype)


def _moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """The mean, and then the variance about it: mean(x²) − mean(x)² would cancel to noise far from zero."""
    mean = _mean(x, axes)
    return mean, _mean((x - mean) ** 2, axes)


def _standardize_backward(dnormalized: Array, normalized: Array, inverse_std: Array, axes: tuple[int, ...]) -> Array:
    along_x = normalized * _mean(dnormalized * normalized, axes)
    return inverse_std * (dnormalized - _mean(dnormalized, axes) - along_x)


def _affine(x: Array, weight: Array | None, bias: Array | None = None) -> Array:
    y = x if weight is None else x * weight
    return y if bias is None else y + bias


def _channel_affine(x: Array, weight: Array | None, bias: Array | None = None) -> Array:
    return _affine(x, *(None if values is None else per_channel(values, x) for values in (weight, bias)))


def _leading_axes(x: Array) -> tuple[int, ...]:
    return tuple(range(x.ndim - 1))


def inverse_sqrt(variance: Array, eps: float) -> Array:
    """r = 1 / √(variance + eps)."""
    return 1 / np.sqrt(variance + eps)


@op(returns="mean variance")
def channel_moments(x: Array) -> tuple[Array, Array]:
    """The mean and the population variance of each channel of x (B, C, ...), both of shape (C,)."""
    mean, variance = _moments(x, other_axes(x))
    return mean.ravel(), variance.ravel()


@op
def batch_norm(x: Array, mean: Array, inverse_std: Array, weight: Array | None, bias: Array | None) -> Array:
    """y = (x − mean) · r · weight + bias, with x (B, C, ...) and all the others (C,)."""
    return _channel_affine(x - per_channel(mean, x), _affine(inverse_std, weight), bias)


@op
def batch_norm_backward(
    dy: Array, x: Array, mean: Array, inverse_std: Array, weight: Array | None, from_batch: bool
) -> tuple[Array, Array, Array]:
    """dx, dweight, dbias. Unless the statistics came from the batch, they are constants, and dx = r · dn."""
    axes, inverse_std = other_axes(x), per_channel(inverse_std, x)
    normalized = (x - per_channel(mean, x)) * inverse_std
    dnormalized = _channel_affine(dy, weight)
    dx = _standardize_backward(dnormalized, normalized, inverse_std, axes) if from_batch else dnormalized * inverse_std
    return dx, (dy * normalized).sum(axes), dy.sum(axes)


@op(returns="y mean inverse_std", outputs=1)
def normalize_channels(
    x: Array, weight: Array | None, bias: Array | None, running_mean: Any, running_var: Any, eps: float
) -> tuple[Array, Array, Array]:
    """`batch_norm` with the given statistics, or else with the batch's own. Returns y, the mean and r."""
    # A copy, because a running mean may move before the backward pass.
    mean, variance = channel_moments(x) if running_mean is None else (running_mean.copy(), running_var)
    inverse_std = inverse_sqrt(variance, eps)
    return batch_norm(x, mean, inverse_std, weight, bias), mean, inverse_std


@normalize_channels.backward(of="x weight bias")
def _(dy: Array, x: Array, mean: Array, inverse_std: Array, weight: Array | None, running_mean: Any) -> Any:
    return batch_norm_backward(dy, x, mean, inverse_std, weight, running_mean is None)


@op(differentiable=False)
def move_towards(running: Array, value: Array, rate: float | Array) -> None:
    """Advance a running statistic, in place."""
    running += rate * (value - running)


@op(returns="y mean inverse_std", outputs=1)
def layer_norm(x: Array, weight: Array | None, bias: Array | None, eps: float) -> tuple[Array, Array, Array]:
    """y, mean and r, with means over the last axis. The statistics have shape x.shape[:-1]."""
    mean, variance = _moments(x, (-1,))
    inverse_std = inverse_sqrt(variance, eps)
    return _affine((x - mean) * inverse_std, weight, bias), mean[..., 0], inverse_std[..., 0]


@layer_norm.backward
@op
def layer_norm_backward(
    dy: Array, x: Array, mean: Array, inverse_std: Array, weight: Array | None
) -> tuple[Array, Array, Array]:
    """dx, dweight, dbias."""
    normalized = (x - mean[..., None]) * inverse_std[..., None]
    dx = _standardize_backward(_affine(dy, weight), normalized, inverse_std[..., None], (-1,))
    return dx, (dy * normalized).sum(_leading_axes(x)), dy.sum(_leading_axes(x))


@op(returns="y inverse_rms", outputs=1)
def rms_norm(x: Array, weight: Array | None, eps: float) -> tuple[Array, Array]:
    """y = x · r · weight and r = 1 / √(mean(x²) + eps), over the last axis. Nothing is subtracted."""
    inverse_rms = inverse_sqrt(_mean(x * x, (-1,)), eps)
    return _affine(x * inverse_rms, weight), inverse_rms[..., 0]


@rms_norm.backward
@op
def rms_norm_backward(dy: Array, x: Array, inverse_rms: Array, weight: Array | None) -> tuple[Array, Array]:
    """dx = r · (dn − n · mean(dn · n)), and dweight."""
    normalized, dnormalized = x * inverse_rms[..., None], _affine(dy, weight)
    dx = inverse_rms[..., None] * (dnormalized - normalized * _mean(dnormalized * normalized, (-1,)))
    return dx, (dy * normalized).sum(_leading_axes(x))


def by_group(x: Array, groups: int) -> Array:
    """x (B, C, ...) as (B, groups, all the numbers of one group)."""
    return x.reshape(len(x), groups, prod(x.shape[1:]) // groups)


@op(returns="y mean inverse_std", outputs=1)
def group_norm(
    x: Array, groups: int, weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, Array, Array]:
    """y, mean and r, with means over each sample's groups of channels. The statistics have shape (B, groups)."""
    normalized, mean, inverse_std = layer_norm(by_group(x, groups), None, None, eps)
    return _channel_affine(normalized.reshape(x.shape), weight, bias), mean, inverse_std


@group_norm.backward(of="x weight bias")
@op
def group_norm_backward(
    dy: Array, x: Array, mean: Array, inverse_std: Array, weight: Array | None
) -> tuple[Array, Array, Array]:
    """dx, dweight, dbias."""
    groups = mean.shape[1]
    grouped, dnormalized = by_group(x, groups), by_group(_channel_affine(dy, weight), groups)
    dx = layer_norm_backward(dnormalized, grouped, mean, inverse_std, None)[0]
    normalized = ((grouped - mean[..., None]) * inverse_std[..., None]).reshape(x.shape)
    return dx.reshape(x.shape), (dy * normalized).sum(other_axes(x)), dy.sum(other_axes(x))
