"""Softmax and cross-entropy. The kernels work along the last axis, so any other axis is swapped with it."""

from functools import partial

import cupy

from .launcher import FLOAT32, THREADS, Array, Grid, Source, each_row, new, suits

SOURCE = Source("softmax.cu")


def _along(kernel: str, logarithm: bool, *arguments: Array) -> Array:
    *arrays, axis = arguments
    if not suits(*arrays) or arrays[0].ndim == 0 or not isinstance(axis, int):
        return NotImplemented
    arrays = [array.swapaxes(axis, -1) for array in arrays]
    result = new(*arrays[0].shape)
    columns = result.shape[-1]
    rows = result.size // columns
    SOURCE.launch(kernel, each_row(rows, columns), *arrays, result, rows, columns, logarithm)
    return result.swapaxes(axis, -1)


def softmax_cross_entropy(logits: Array, labels: Array, ignore_index: int, scale: float | Array) -> Array:
    if not suits(logits):
        return NotImplemented
    rows, columns = logits.shape
    losses, dlogits = new(rows), new(rows, columns)
    scales = (0.0, scale.astype(FLOAT32, copy=False)) if isinstance(scale, cupy.ndarray) else (scale, None)
    grid = each_row(rows, columns)
    SOURCE.launch("cross_entropy", grid, logits, labels, losses, dlogits, rows, columns, ignore_index, *scales, None)
    return losses, dlogits


def counted_cross_entropy(logits: Array, labels: Array, ignore_index: int, count: int | Array) -> Array:
    if not suits(logits) or not isinstance(count, cupy.ndarray):
        return NotImplemented
    rows, columns = logits.shape
    losses, dlogits, mean, grid = new(rows), new(rows, columns), new(), each_row(rows, columns)
    SOURCE.launch("cross_entropy", grid, logits, labels, losses, dlogits, rows, columns, ignore_index, 0.0, None, count)
    SOURCE.launch("mean_loss", Grid((1,), (THREADS,)), losses, rows, count, mean)
    return mean, dlogits


KERNELS = {
    "softmax": partial(_along, "softmax", False),
    "softmax_backward": partial(_along, "softmax_backward", False),
    "log_softmax": partial(_along, "softmax", True),
    "log_softmax_backward": partial(_along, "softmax_backward", True),
    "softmax_cross_entropy": softmax_cross_entropy,
    "counted_cross_entropy": counted_cross_entropy,
}
