"""Convolution as a product with the columns that conv.cu lays out. With W as (outputs, inputs · taps):

    y = W · columns        dcolumns = Wᵀ · dy        dweight = dy · columnsᵀ

Groups make each of these a batch of products.
"""

from collections.abc import Iterator

from .launcher import Array, Source, each, new, one_each, suits
from .windows import Padding, Sizes, Window, window_over

SOURCE = Source("conv.cu")

COLUMNS_AT_ONCE = 2**27  # numbers, or half a gigabyte


def _parts(x_shape: Sizes, window: Window) -> Iterator[slice]:
    """The batch in runs of samples whose columns fit."""
    step = max(COLUMNS_AT_ONCE // (x_shape[1] * window.taps * window.outputs), 1)
    return (slice(start, start + step) for start in range(0, x_shape[0], step))


def _by_group(array: Array, groups: int) -> Array:
    """A matrix for each group, with the first axis as its rows. For one group, CuPy's 2-D product copies nothing."""
    return array.reshape(len(array), -1) if groups == 1 else array.reshape(groups, len(array) // groups, -1)


def _columns(x: Array, window: Window, groups: int) -> Array:
    samples, channels = x.shape[:2]
    columns = new(channels * window.taps, samples * window.outputs)
    SOURCE.launch("image_to_columns", each(samples * channels * window.outputs), x, columns, samples, channels, window)
    return _by_group(columns, groups)


def conv(
    x: Array, weight: Array, bias: Array | None, stride: Sizes, padding: Padding, dilation: Sizes, groups: int
) -> Array:
    window = window_over(x.shape, weight.shape[2:], stride, padding, dilation)
    if window is None or not suits(x, weight, bias) or not one_each(len(weight), bias):
        return NotImplemented
    y = new(len(x), len(weight), *window.output_shape(x.ndim - 2))
    for part in _parts(x.shape, window):
        product, target = _by_group(weight, groups) @ _columns(x[part], window, groups), y[part]
        SOURCE.launch("product_to_image", each(target.size), product, bias, target, *target.shape[:2], window.outputs)
    return y


def conv_backward_input(
    dy: Array, weight: Array, x_shape: Sizes, stride: Sizes, padding: Padding, dilation: Sizes, groups: int
) -> Array:
    window = window_over(x_shape, weight.shape[2:], stride, padding, dilation)
    if window is None or not suits(dy, weight) or dy.shape[2:] != window.output_shape(dy.ndim - 2):
        return NotImplemented
    dx = new(*x_shape)
    for part in _parts(x_shape, window):
        columns = _by_group(weight, groups).swapaxes(-1, -2) @ _by_group(dy[part].swapaxes(0, 1), groups)
        target = dx[part]
        SOURCE.launch("columns_to_image", each(target.size), columns, target, *target.shape[:2], window)
    return dx


def conv_backward_weight(
    dy: Array, x: Array, weight_shape: Sizes, stride: Sizes, padding: Padding, dilation: Sizes, groups: int
) -> Array:
    window = window_over(x.shape, weight_shape[2:], stride, padding, dilation)
    if window is None or not suits(dy, x) or dy.shape[2:] != window.output_shape(dy.ndim - 2):
        return NotImplemented
    shares = (
        _by_group(dy[part].swapaxes(0, 1), groups) @ _columns(x[part], window, groups).swapaxes(-1, -2)
        for part in _parts(x.shape, window)
    )
    return sum(shares, start=next(shares)).reshape(weight_shape)


KERNELS = {kernel.__name__: kernel for kernel in (conv, conv_backward_input, conv_backward_weight)}
