"""Convolution of any rank, as one matrix product for each group of channels.

Copy what each window sees into a column of a matrix, and write each filter as a row of another. Then

    y = filters · columns               dfilters = dy · columnsᵀ
                                        dcolumns = filtersᵀ · dy

and dx adds each entry of dcolumns back to the place that it was copied from.

x is (B, C, *spatial), weight (O, C / groups, *kernel), y (B, O, *windows). `ops.windows` has the geometry.
"""

from math import prod

from minigrad.backend.arrays import Array, xp
from minigrad.ops.channels import other_axes, per_channel
from minigrad.ops.op import op
from minigrad.ops.pad import pad
from minigrad.ops.windows import Padding, Sizes, output_size, spans, taps


def _columns(x: Array, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes) -> Array:
    """(C, positions in a window, B, *windows): what each window sees, with zeros for padding."""
    geometry = (x.shape[2:], kernel, stride, padding, dilation)
    columns = xp(x).zeros((x.shape[1], prod(kernel), len(x), *output_size(*geometry)), x.dtype)
    for position, (windows, inputs) in enumerate(taps(*geometry)):
        columns[:, position][windows] = x[inputs].swapaxes(0, 1)
    return columns


def _matrices(array: Array, row_axes: int, groups: int) -> Array:
    """One matrix for each group: the first `row_axes` axes become the rows, and the others the columns."""
    return array.reshape(groups, prod(array.shape[:row_axes]) // groups, prod(array.shape[row_axes:]))


@op
def conv(
    x: Array, weight: Array, bias: Array | None, stride: Sizes, padding: Padding, dilation: Sizes, groups: int
) -> Array:
    """y = filters · columns + bias."""
    columns = _columns(x, weight.shape[2:], stride, padding, dilation)
    y = _matrices(weight, 1, groups) @ _matrices(columns, 2, groups)
    y = y.reshape(len(weight), *columns.shape[2:]).swapaxes(0, 1)
    return y if bias is None else y + per_channel(bias, y)


@conv.backward(of="x")
@op
def conv_backward_input(
    dy: Array, weight: Array, x_shape: Sizes, stride: Sizes, padding: Padding, dilation: Sizes, groups: int
) -> Array:
    """dx: filtersᵀ · dy, with each entry added back to where its window looked."""
    kernel = weight.shape[2:]
    dcolumns = _matrices(weight, 1, groups).swapaxes(1, 2) @ _matrices(dy.swapaxes(0, 1), 1, groups)
    dcolumns = dcolumns.reshape(x_shape[1], prod(kernel), len(dy), *dy.shape[2:])
    dx = xp(dy).zeros(x_shape, dy.dtype)
    for position, (windows, inputs) in enumerate(taps(x_shape[2:], kernel, stride, padding, dilation)):
        dx[inputs] += dcolumns[:, position][windows].swapaxes(0, 1)
    return dx


@conv.backward(of="weight")
@op
def conv_backward_weight(
    dy: Array, x: Array, weight_shape: Sizes, stride: Sizes, padding: Padding, dilation: Sizes, groups: int
) -> Array:
    """dweight = dy · columnsᵀ."""
    columns = _columns(x, weight_shape[2:], stride, padding, dilation)
    dweight = _matrices(dy.swapaxes(0, 1), 1, groups) @ _matrices(columns, 2, groups).swapaxes(1, 2)
    return dweight.reshape(weight_shape)


# Both are linear in each argument, so their own gradients are convolutions again.
conv_backward_input.backward(lambda ddx, dx, dy, weight, _, *geometry: conv(ddx, weight, None, *geometry), of="dy")
conv_backward_input.backward(
    lambda ddx, dx, dy, weight, _, *geometry: conv_backward_weight(dy, ddx, weight.shape, *geometry), of="weight"
)
conv_backward_weight.backward(lambda ddw, dw, dy, x, _, *geometry: conv(x, ddw, None, *geometry), of="dy")
conv_backward_weight.backward(
    lambda ddw, dw, dy, x, _, *geometry: conv_backward_input(dy, ddw, x.shape, *geometry), of="x"
)
conv.flops(lambda y, x, weight, *_: 2 * y.size * prod(weight.shape[1:]))


@op
def add_channel_bias(x: Array, bias: Array) -> Array:
    """y = x + bias, with one bias for each channel."""
    return x + per_channel(bias, x)


@conv.backward(of="bias")
@op
def channel_sum(dy: Array) -> Array:
    """dbias = Σ dy, over all axes but that of the channels."""
    return dy.sum(other_axes(dy))


def transposed_size(
    spatial: Sizes, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes, output_padding: Sizes
) -> Sizes:
    """The spatial size of a transposed convolution's output."""
    axes = zip(spatial, spans(kernel, dilation), stride, padding, output_padding, strict=True)
    return tuple((size - 1) * step + span - sum(pair) + extra for size, span, step, pair, extra in axes)


@op
def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    groups: int,
    output_padding: Sizes,
) -> Array:
    """A convolution run backwards: y is the dx that `conv` would get for dy = x. weight is (C, O / groups, *kernel)."""
    geometry = (weight.shape[2:], stride, padding, dilation)
    size = transposed_size(x.shape[2:], *geometry, output_padding)
    x = _extended(x, output_size(size, *geometry))
    y = conv_backward_input(x, weight, (len(x), weight.shape[1] * groups, *size), stride, padding, dilation, groups)
    return y if bias is None else add_channel_bias(y, bias)


@conv_transpose.backward(of="x")
def conv_transpose_backward_input(
    dy: Array, weight: Array, x_shape: Sizes, stride: Sizes, padding: Padding, dilation: Sizes, groups: int
) -> Array:
    """dx = conv(dy, weight)."""
    return conv(dy, weight, None, stride, padding, dilation, groups)[tuple(map(slice, x_shape))]


@conv_transpose.backward(of="weight")
def conv_transpose_backward_weight(
    dy: Array, x: Array, weight_shape: Sizes, stride: Sizes, padding: Padding, dilation: Sizes, groups: int
) -> Array:
    """dweight is that of `conv`, with x and dy in each other's place."""
    x = _extended(x, output_size(dy.shape[2:], weight_shape[2:], stride, padding, dilation))
    return conv_backward_weight(x, dy, weight_shape, stride, padding, dilation, groups)


conv_transpose.backward(channel_sum, of="bias")
conv_transpose.flops(lambda y, x, weight, *_: 2 * x.size * prod(weight.shape[1:]))


def _extended(x: Array, windows: Sizes) -> Array:
    """x, with zeros for the further windows that fit when the output padding is as long as a stride."""
    if x.shape[2:] == windows:
        return x
    return pad(x, tuple((0, new - old) for new, old in zip(windows, x.shape[2:], strict=True)))
