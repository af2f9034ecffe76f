"""Max pooling, alone or fused with the BatchNorm and ReLU before it.

Channels-last, a vector holds neighbouring channels of one pixel, and a table says which pixel each tap of each window
sees. Fused, a pixel is normalised and rectified on its way into the comparison, so the two full-sized arrays in
between are never written; and backward, only the winners enter BatchNorm's sums.
"""

from math import inf, prod
from typing import NamedTuple

from ..layout import Shape, channels_last, empty_channels_last, replaces_op, sum_parts
from ..norm.batch_norm import Affine, Slopes, affine, normalized, slopes_from, through_statistics
from ..runtime.launch import Task, kernel, share, tasks_for
from ..runtime.memory import INT, Array, empty
from ..runtime.pointers import Floats, Ints, given
from ..runtime.target import LANES
from ..simd.copying import clear
from ..simd.functions import relu, relu_backward
from ..simd.vectors import load, load_ints, spread, store, store_ints, where
from .windows import Geometry, Padding, is_tiling, output_size, sources

_NO_NORM, _NO_SLOPES = Affine(None, None, None), Slopes(None, None, None, None)


class Windows(NamedTuple):
    table: Ints  # (outputs, taps)
    taps: int
    batch: int
    inputs: int  # pixels in an image
    outputs: int
    channels: int
    tiling: bool  # whether each pixel is in exactly one window


def _windows(x_shape: Shape, *settings: Shape | Padding) -> tuple[Windows, Shape]:
    """The table, and the shape of y."""
    geometry = Geometry._make((tuple(x_shape[2:]), *settings))
    table = sources(geometry)
    pixels = prod(geometry.spatial)
    windows = Windows(table, table.shape[1], x_shape[0], pixels, len(table), x_shape[1], is_tiling(geometry))
    return windows, (*x_shape[:2], *output_size(geometry))


@kernel
def _pool(task: Task, windows: Windows, norm: Affine, x: Floats, y: Floats, winner: Ints) -> None:
    table, taps, batch, inputs, outputs, channels, _ = windows
    start, stop = share(task, batch * outputs)
    for number in range(start, stop):
        image, seen = x + number // outputs * inputs * channels, table + number % outputs * taps
        for j in range(0, channels, LANES):
            left, best, place = channels - j, spread(-inf), spread(0)
            for tap in range(taps - 1, -1, -1):  # backwards, so that a tie goes to the earlier tap
                if seen[tap] >= 0:
                    value = load(image + (seen[tap] * channels + j), left)
                    if given(norm.mean):
                        value = relu(normalized(norm, value, j, left))
                    wins = (value >= best) | (value != value)
                    best, place = where(wins, value, best), where(wins, tap, place)
            store(y + (number * channels + j), left, best)
            store_ints(winner + (number * channels + j), left, place)


def _forward(x: Array, norm: Affine, *settings: Shape | Padding) -> tuple[Array, Array]:
    windows, y_shape = _windows(x.shape, *settings)
    y, winner = empty_channels_last(y_shape), empty_channels_last(y_shape, INT)
    _pool(tasks_for(y.size * windows.taps), windows, norm, x, y, winner)
    return y, winner


@replaces_op
def max_pool(x: Array, kernel: Shape, stride: Shape, padding: Padding, dilation: Shape) -> tuple[Array, Array]:
    return _forward(channels_last(x), _NO_NORM, kernel, stride, padding, dilation)


@replaces_op
def batch_norm_relu_pool(
    x: Array,
    mean: Array,
    inverse_std: Array,
    weight: Array | None,
    bias: Array | None,
    window: tuple[Shape, Shape, Padding, Shape],
) -> tuple[Array, Array]:
    x = channels_last(x)
    return _forward(x, affine(x.shape[1], mean, inverse_std, weight, bias), *window)


@kernel
def _winners_sums(
    task: Task, windows: Windows, dy: Floats, y: Floats, winner: Ints, x: Floats, mean: Floats, parts: Floats
) -> None:
    """Σ dy and Σ dy · (x − mean), with the x that won each window."""
    table, taps, batch, inputs, outputs, channels, _ = windows
    sums = parts + task.number * 2 * channels
    clear(sums, 2 * channels)
    start, stop = share(task, batch * outputs)
    for number in range(start, stop):
        image, seen = x + number // outputs * inputs * channels, table + number % outputs * taps
        for j in range(0, channels, LANES):
            at, left = number * channels + j, channels - j
            place, chosen = load_ints(winner + at, left), spread(0)
            for tap in range(taps):
                if seen[tap] >= 0:
                    chosen = where(place == tap, load(image + (seen[tap] * channels + j), left), chosen)
            gradient = relu_backward(load(dy + at, left), load(y + at, left))
            weighted = gradient * (chosen - load(mean + j, left))
            store(sums + j, left, load(sums + j, left) + gradient)
            store(sums + (channels + j), left, load(sums + (channels + j), left) + weighted)


@kernel
def _unpool(
    task: Task, windows: Windows, slopes: Slopes, dy: Floats, y: Floats, winner: Ints, x: Floats, dx: Floats
) -> None:
    """An image at a time, since windows may overlap: fill it, then add each window's gradient at its winner.

    Windows that tile the image do the filling on their way.
    """
    table, taps, batch, inputs, outputs, channels, tiling = windows
    start, stop = share(task, batch)
    for sample in range(start, stop):
        image = sample * inputs * channels
        for i in range(image, image if tiling else image + inputs * channels, channels):
            for j in range(0, channels, LANES):
                store(dx + (i + j), channels - j, through_statistics(slopes, x + (i + j), j, channels - j))
        for window in range(outputs):
            seen = table + window * taps
            for j in range(0, channels, LANES):
                at, left = (sample * outputs + window) * channels + j, channels - j
                gradient, place = load(dy + at, left), load_ints(winner + at, left)
                if given(y):
                    gradient = relu_backward(gradient, load(y + at, left)) * load(slopes.scale + j, left)
                if tiling and given(slopes.slope):
                    mean, slope = load(slopes.mean + j, left), load(slopes.slope + j, left)
                    shift, number = load(slopes.shift + j, left), spread(0)
                    for tap in range(taps):
                        at = image + seen[tap] * channels + j
                        own = where(place == number, gradient, 0)
                        store(dx + at, left, (load(x + at, left) - mean) * slope + shift + own)
                        number += 1
                    continue
                for tap in range(taps):
                    if seen[tap] >= 0:
                        target = dx + (image + seen[tap] * channels + j)
                        so_far = spread(0) if tiling else load(target, left)
                        store(target, left, so_far + where(place == tap, gradient, 0))


@replaces_op
def max_pool_backward(
    dy: Array, winner: Array, x_shape: Shape, kernel: Shape, stride: Shape, padding: Padding, dilation: Shape
) -> Array:
    windows, y_shape = _windows(x_shape, kernel, stride, padding, dilation)
    dy, winner, dx = channels_last(dy, y_shape), channels_last(winner, y_shape, INT), empty_channels_last(x_shape)
    _unpool(tasks_for(dx.size, len(dx)), windows, _NO_SLOPES, dy, None, winner, None, dx)
    return dx


@replaces_op
def batch_norm_relu_pool_backward(
    dy: Array,
    y: Array,
    winner: Array,
    x: Array,
    mean: Array,
    inverse_std: Array,
    weight: Array | None,
    from_batch: bool,
    window: tuple[Shape, Shape, Padding, Shape],
) -> tuple[Array, Array, Array]:
    x = channels_last(x)
    windows, y_shape = _windows(x.shape, *window)
    dy, y, winner = channels_last(dy, y_shape), channels_last(y, y_shape), channels_last(winner, y_shape, INT)
    channels, dx = windows.channels, empty_channels_last(x.shape)
    norm, parts = affine(channels, mean, inverse_std, weight, None), empty((tasks_for(x.size), 2, channels))
    _winners_sums(len(parts), windows, dy, y, winner, x, norm.mean, parts)
    slopes, dweight, dbias = slopes_from(sum_parts(parts), x.size // channels, norm, inverse_std, from_batch)
    _unpool(tasks_for(dx.size, len(dx)), windows, slopes, dy, y, winner, x, dx)
    return dx, dweight, dbias
