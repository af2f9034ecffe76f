"""Sums by channel, and BatchNorm."""

from math import prod
from typing import Any, NamedTuple

from .launcher import WARP, Array, Grid, Source, blocks_for, each, new, one_each, suits

SOURCE = Source("channels.cu")

SUM_THREADS = 512
MEMBERS_A_THREAD = 64  # more would leave the GPU idle; fewer would make small sums pay for a second launch


class Channels(NamedTuple):
    outer: int
    channels: int
    inner: int


def _channels(x: Array) -> Channels:
    return Channels(x.shape[0], x.shape[1], prod(x.shape[2:]))


def sum_channels(source: Source, kernel: str, shape: Channels, sums: int, *arguments: Any, warps: int = 0) -> Array:
    """Run a kernel that is built on `sum_channels<sums>` in channels.cuh. Returns (sums, channels).

    The launch has about `warps` more warps for other work, in the blocks beyond blockIdx.z = 0.
    """
    across = WARP if shape.inner == 1 else 1
    down = SUM_THREADS // across
    parts = blocks_for(shape.outer * shape.inner, down * MEMBERS_A_THREAD)
    strips = -(-shape.channels // across)
    layers = 1 + blocks_for(warps, strips * parts * SUM_THREADS // WARP)
    partial = new(parts, sums, shape.channels)
    source.launch(kernel, Grid((strips, parts, layers), (across, down)), shape, partial, *arguments)
    if parts > 1:
        partial = sum_channels(SOURCE, "channel_sums", Channels(parts, sums * shape.channels, 1), 1, partial)
    return partial.reshape(sums, shape.channels)


def channel_sum(dy: Array) -> Array:
    if not suits(dy):
        return NotImplemented
    return sum_channels(SOURCE, "channel_sums", _channels(dy), 1, dy)[0]


def channel_moments(x: Array) -> Array:
    if not suits(x):
        return NotImplemented
    shape, share, mean = _channels(x), x.shape[1] / x.size, new(x.shape[1])
    offsets = sum_channels(SOURCE, "channel_offsets", shape, 1, x, share)
    return mean, sum_channels(SOURCE, "channel_variances", shape, 1, x, share, offsets, mean)[0]


def batch_norm(
    x: Array, mean: Array, inverse_std: Array, weight: Array | None, bias: Array | None, rectify: bool = False
) -> Array:
    if not suits(x, mean, inverse_std, weight, bias) or not one_each(x.shape[1], weight, bias):
        return NotImplemented
    y = new(*x.shape)
    SOURCE.launch("batch_norm", each(x.size), _channels(x), x, mean, inverse_std, weight, bias, rectify, y)
    return y


def batch_norm_relu(x: Array, mean: Array, inverse_std: Array, weight: Array | None, bias: Array | None) -> Array:
    return batch_norm(x, mean, inverse_std, weight, bias, rectify=True)


def batch_norm_backward(
    dy: Array, x: Array, mean: Array, inverse_std: Array, weight: Array | None, from_batch: bool
) -> Array:
    if not suits(dy, x, mean, inverse_std, weight):
        return NotImplemented
    shape, dx, given = _channels(x), new(*x.shape), (dy, x, mean, inverse_std)
    dweight, dbias = sum_channels(SOURCE, "batch_norm_sums", shape, 2, *given)
    SOURCE.launch("batch_norm_backward", each(x.size), shape, *given, weight, dweight, dbias, from_batch, dx)
    return dx, dweight, dbias


KERNELS = {
    kernel.__name__: kernel
    for kernel in (channel_sum, channel_moments, batch_norm, batch_norm_relu, batch_norm_backward)
}
