"""Pooling. `geometry` is the reference op's kernel, stride, padding and dilation."""

from typing import Any

import cupy
import numpy as np

from .launcher import Array, Source, each, new, suits
from .windows import Sizes, window_over

SOURCE = Source("pool.cu")


def max_pool(x: Array, *geometry: Any) -> Array:
    window = window_over(x.shape, *geometry)
    if window is None or not suits(x):
        return NotImplemented
    y = new(*x.shape[:2], *window.output_shape(x.ndim - 2))
    winner = cupy.empty(y.shape, np.int32)
    SOURCE.launch("max_pool", each(y.size), x, y, winner, x.shape[0] * x.shape[1], window)
    return y, winner


def max_pool_backward(dy: Array, winner: Array | None, x_shape: Sizes, *geometry: Any) -> Array:
    window = window_over(x_shape, *geometry)
    if window is None or not suits(dy):
        return NotImplemented
    dx = new(*x_shape)
    SOURCE.launch("pool_backward", each(dx.size), dy, winner, dx, x_shape[0] * x_shape[1], window)
    return dx


def sum_pool(x: Array, *geometry: Any) -> Array:
    window = window_over(x.shape, *geometry)
    if window is None or not suits(x):
        return NotImplemented
    y = new(*x.shape[:2], *window.output_shape(x.ndim - 2))
    SOURCE.launch("sum_pool", each(y.size), x, y, x.shape[0] * x.shape[1], window)
    return y


def sum_pool_backward(dy: Array, x_shape: Sizes, *geometry: Any) -> Array:
    return max_pool_backward(dy, None, x_shape, *geometry)


KERNELS = {kernel.__name__: kernel for kernel in (max_pool, max_pool_backward, sum_pool, sum_pool_backward)}
