"""Windows in which each channel keeps to itself: depthwise convolution, and sum pooling, which is that with ones.

There is no product to tile here. Channels-last, a vector holds neighbouring channels of one pixel, and a table says
which pixel each tap of each window sees. The inverse table turns the same loop into the gradient of the input.
"""

from math import prod

from ..layout import Shape, channels_last, empty_channels_last, replaces_op, sum_parts, transposed
from ..runtime.compiling import inline
from ..runtime.launch import Task, kernel, share, tasks_for
from ..runtime.memory import Array, empty
from ..runtime.pointers import Floats, Ints, given
from ..runtime.target import LANES
from ..simd.copying import Four, clear, load_four, store_four
from ..simd.vectors import load, spread, store
from .windows import Geometry, Padding, output_size, sources, viewers

GROUP = 4 * LANES  # channels that share a look-up in the table; those left over take a slower loop with masks
RUN = 32  # windows


@inline
def _zeros() -> Four:
    return spread(0), spread(0), spread(0), spread(0)


@inline
def _added(sums: Four, a: Four, b: Four) -> Four:
    return sums[0] + a[0] * b[0], sums[1] + a[1] * b[1], sums[2] + a[2] * b[2], sums[3] + a[3] * b[3]


@kernel
def _gather(
    task: Task,
    table: Ints,
    taps: int,
    batch: int,
    inputs: int,
    outputs: int,
    channels: int,
    x: Floats,
    weight: Floats,
    bias: Floats,
    y: Floats,
) -> None:
    start, stop = share(task, batch * outputs)
    whole = channels - channels % GROUP if given(weight) else 0
    for number in range(start, stop):
        image, seen = x + number // outputs * inputs * channels, table + number % outputs * taps
        for j in range(0, whole, GROUP):
            sums = load_four(bias + j, LANES) if given(bias) else _zeros()
            for tap in range(taps):
                if seen[tap] >= 0:
                    sums = _added(
                        sums,
                        load_four(image + (seen[tap] * channels + j), LANES),
                        load_four(weight + (tap * channels + j), LANES),
                    )
            store_four(y + (number * channels + j), LANES, sums)
        for j in range(whole, channels, 2 * LANES):
            left, k = channels - j, j + LANES
            low, high = (load(bias + j, left), load(bias + k, left - LANES)) if given(bias) else (spread(0), spread(0))
            for tap in range(taps):
                if seen[tap] >= 0:
                    pixel = image + seen[tap] * channels
                    if given(weight):
                        low += load(pixel + j, left) * load(weight + (tap * channels + j), left)
                        high += load(pixel + k, left - LANES) * load(weight + (tap * channels + k), left - LANES)
                    else:
                        low, high = low + load(pixel + j, left), high + load(pixel + k, left - LANES)
            store(y + (number * channels + j), left, low)
            store(y + (number * channels + k), left - LANES, high)


def _run(x: Array, table: Array, spatial: Shape, weight: Array | None, bias: Array | None) -> Array:
    (batch, channels), (outputs, taps) = x.shape[:2], table.shape
    y = empty_channels_last((batch, channels, *spatial))
    by_tap = None if weight is None else transposed(weight.reshape(1, channels, taps))
    _gather(tasks_for(y.size * taps), table, taps, batch, prod(x.shape[2:]), outputs, channels, x, by_tap, bias, y)
    return y


def forward(x: Array, weight: Array | None, bias: Array | None, geometry: Geometry) -> Array:
    return _run(x, sources(geometry), output_size(geometry), weight, bias)


def backward_input(dy: Array, weight: Array | None, geometry: Geometry) -> Array:
    return _run(dy, viewers(geometry), geometry.spatial, weight, None)


@kernel
def _correlate(
    task: Task,
    table: Ints,
    taps: int,
    batch: int,
    inputs: int,
    outputs: int,
    channels: int,
    x: Floats,
    dy: Floats,
    parts: Floats,
) -> None:
    sums = parts + task.number * taps * channels
    clear(sums, taps * channels)
    start, stop = share(task, batch * outputs)
    whole, top = channels - channels % GROUP, start
    while top < stop:  # a run of one image's windows, over which a tap's sums stay in registers
        image, first = x + top // outputs * inputs * channels, top % outputs
        run = min(RUN, stop - top, outputs - first)
        for j in range(0, whole, GROUP):
            for tap in range(taps):
                found = load_four(sums + (tap * channels + j), LANES)
                for i in range(run):
                    pixel = table[(first + i) * taps + tap]
                    if pixel >= 0:
                        found = _added(
                            found,
                            load_four(image + (pixel * channels + j), LANES),
                            load_four(dy + ((top + i) * channels + j), LANES),
                        )
                store_four(sums + (tap * channels + j), LANES, found)
        top += run
    for number in range(start, stop if whole < channels else start):
        image, seen = x + number // outputs * inputs * channels, table + number % outputs * taps
        for j in range(whole, channels, LANES):
            left = channels - j
            gradient = load(dy + (number * channels + j), left)
            for tap in range(taps):
                if seen[tap] >= 0:
                    at = sums + (tap * channels + j)
                    store(at, left, load(at, left) + gradient * load(image + (seen[tap] * channels + j), left))


def backward_weight(dy: Array, x: Array, geometry: Geometry) -> Array:
    table, (batch, channels) = sources(geometry), x.shape[:2]
    outputs, taps = table.shape
    parts = empty((tasks_for(dy.size * taps), 1, taps, channels))
    _correlate(len(parts), table, taps, batch, prod(x.shape[2:]), outputs, channels, x, dy, parts)
    return transposed(sum_parts(parts)).reshape(channels, 1, *geometry.kernel)


@replaces_op
def sum_pool(x: Array, kernel: Shape, stride: Shape, padding: Padding, dilation: Shape) -> Array:
    return forward(channels_last(x), None, None, Geometry(x.shape[2:], kernel, stride, padding, dilation))


@replaces_op
def sum_pool_backward(
    dy: Array, x_shape: Shape, kernel: Shape, stride: Shape, padding: Padding, dilation: Shape
) -> Array:
    geometry = Geometry(x_shape[2:], kernel, stride, padding, dilation)
    return backward_input(channels_last(dy, (*x_shape[:2], *output_size(geometry))), None, geometry)
