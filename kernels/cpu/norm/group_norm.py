"""GroupNorm and InstanceNorm on BatchNorm's kernels, with one task for each sample and coefficients of its own.

The kernels sum over a sample's pixels for each channel. Joining a group's channels is then work on a few numbers.
"""

import numpy as np

from ..layout import channels_last, dense, empty_channels_last, expect, optional, replaces_op
from ..runtime.capture import not_replayable
from ..runtime.memory import FLOAT, Array, empty
from .batch_norm import Affine, Slopes, input_gradient, moments, normalize, sum_rows


def _sizes(x: Array, groups: int) -> tuple[int, int, int]:
    """The samples, the channels, and the channels of a group."""
    not_replayable()  # NumPy joins the channels' sums into those of the groups
    expect(groups >= 1 and x.shape[1] % groups == 0)
    return len(x), x.shape[1], x.shape[1] // groups


@replaces_op
def group_norm(
    x: Array, groups: int, weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, Array, Array]:
    x = channels_last(x)
    batch, channels, size = _sizes(x, groups)
    weight, bias, rows = optional(weight, (channels,)), optional(bias, (channels,)), x.size // channels
    parts, y = empty((batch, 2, groups, size)), empty_channels_last(x.shape)
    moments(batch, rows, channels, x, parts)
    with np.errstate(all="ignore"):
        means, squares = parts[:, 0], parts[:, 1]
        mean = means.sum(2) / size
        variance = (squares * (batch / rows) + (means - mean[..., None]) ** 2).sum(2) / size
        inverse_std = 1 / np.sqrt(np.maximum(variance, 0) + FLOAT.type(eps))
        scale = inverse_std.repeat(size, 1) * (1 if weight is None else weight)
    shift = np.zeros_like(scale) + (0 if bias is None else bias)
    normalize(batch, rows, channels, Affine(mean.repeat(size, 1), scale, shift), channels, False, x, y)
    return y, mean, inverse_std


@replaces_op
def group_norm_backward(
    dy: Array, x: Array, mean: Array, inverse_std: Array, weight: Array | None
) -> tuple[Array, Array, Array]:
    x, mean = channels_last(x), dense(mean)
    expect(mean.ndim == 2 and len(mean) == len(x))
    batch, channels, size = _sizes(x, mean.shape[1])
    dy, weight, rows = channels_last(dy, x.shape), optional(weight, (channels,)), x.size // channels
    mean, inverse_std = mean.repeat(size, 1), dense(inverse_std, mean.shape).repeat(size, 1)
    parts, dx = empty((batch, 2, channels)), empty_channels_last(x.shape)
    sum_rows(batch, rows, channels, dy, None, x, mean, channels, parts)
    with np.errstate(all="ignore"):
        parts[:, 1] *= inverse_std
        dbias, dweight = parts.sum(0)
        weighted = parts if weight is None else parts * weight
        pulls = weighted.reshape(batch, 2, -1, size).sum(3).repeat(size, 2) * (-batch / (rows * size))
        scale = inverse_std if weight is None else inverse_std * weight
        slopes = Slopes(mean, scale, pulls[:, 1] * inverse_std**2, pulls[:, 0] * inverse_std)
    input_gradient(batch, rows, channels, Slopes._make(map(dense, slopes)), channels, dy, None, x, dx)
    return dx, dweight, dbias
