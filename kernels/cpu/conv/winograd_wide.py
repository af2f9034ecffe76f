"""Winograd's method for many channels on small images, where the weight is far larger than the batch.

`winograd` transforms the whole weight first and streams the patches past it. A weight that fits no cache would go
through main memory several times that way. Here the roles are swapped: all the patches are transformed first, and each
task takes a square of the weight through its transpose, its transform and its products while that stays in cache.
"""

from ..layout import empty_channels_last
from ..matmul.product import ceil_div, product
from ..runtime.compiling import inline
from ..runtime.launch import Task, kernel, share, tasks_for
from ..runtime.memory import Array, empty
from ..runtime.pointers import Floats, given, nothing
from ..runtime.target import LANES
from ..simd.copying import transpose
from ..simd.vectors import load, spread
from . import winograd
from .windows import Geometry, output_size
from .winograd import (
    PLANES,
    Patches,
    outputs_to_planes,
    planes_to_outputs,
    planes_to_taps,
    taps_to_planes,
    transform_inputs,
)

SIDE = 64  # channels and filters in a square of the weight
LINE = 16  # floats; rows and planes are longer by a cache line, which spreads them over the cache's sets
SQUARE = SIDE * SIDE + LINE  # floats in one plane of a square
TAPS = 9 * SIDE * SIDE
LEAST_PATCHES, MOST_PATCHES = 32, 256
LEAST_WEIGHT = 256 * 256  # channels · filters


def suits(geometry: Geometry, batch: int, channels: int, filters: int) -> bool:
    """Whether the weight is large, and the patches are enough to pay for its transform but few enough to be cached."""
    if channels * filters < LEAST_WEIGHT or channels % LINE or filters % LINE:
        return False
    return LEAST_PATCHES <= batch * winograd.count_patches(geometry) <= MOST_PATCHES


@inline
def _plane(count: int, width: int) -> int:
    return count * (width + LINE) + LINE


@kernel
def _transform(task: Task, p: Patches, count: int, x: Floats, v: Floats, dy: Floats, dm: Floats) -> None:
    """All the patches of x into planes, and those of dy if it is given."""
    start, stop = share(task, count)
    for i in range(start, stop):
        row = v + i * (p.channels + LINE)
        transform_inputs(p.inputs, p.each, p.x_size, p.channels, x, i, 1, row, _plane(count, p.channels))
        for j in range(0, p.filters if given(dy) else 0, LANES):
            image, seen = dy + (i // p.each * p.y_size + j), p.outputs + i % p.each * 4
            outputs_to_planes(image, seen, p.filters, dm + (i * (p.filters + LINE) + j), _plane(count, p.filters))


@kernel
def _forward(
    task: Task, p: Patches, count: int, v: Floats, weight: Floats, turned: bool, bias: Floats, y: Floats
) -> None:
    """The weight is (filters, channels, 9), or if it is `turned` (channels, filters, 9) with the taps reversed."""
    taps, u, m = task.scratch, task.scratch + TAPS, task.scratch + (TAPS + PLANES * SQUARE)
    row, plane = p.channels + LINE, count * SIDE + LINE
    start, stop = share(task, ceil_div(p.filters, SIDE))
    for left in range(start * SIDE, stop * SIDE, SIDE):
        width = min(SIDE, p.filters - left)
        for top in range(0, p.channels, SIDE):
            depth = min(SIDE, p.channels - top)
            if turned:
                for k in range(depth):
                    transpose(weight + 9 * ((top + k) * p.filters + left), 9, taps + 9 * k * SIDE, SIDE, width, 9)
            else:
                transpose(weight + 9 * (left * p.channels + top), 9 * p.channels, taps, SIDE, width, 9 * depth)
            for k in range(depth):
                for j in range(0, width, LANES):
                    first = taps + ((9 * k + 8 * turned) * SIDE + j)
                    taps_to_planes(first, -SIDE if turned else SIDE, LANES, u + (k * SIDE + j), SQUARE)
            for e in range(PLANES):
                a, b, c = v + (e * _plane(count, p.channels) + top), u + e * SQUARE, m + e * plane
                product(count, width, depth, a, row, 1, b, SIDE, 1, c, SIDE, nothing(), top > 0)
        for i in range(count):
            image, seen = y + (i // p.each * p.y_size + left), p.outputs + i % p.each * 4
            for j in range(0, width, LANES):
                shift = load(bias + (left + j), LANES) if given(bias) else spread(0)
                planes_to_outputs(m + (i * SIDE + j), plane, shift, image + j, seen, p.filters)


@kernel
def _correlate(task: Task, p: Patches, count: int, v: Floats, dm: Floats, dweight: Floats) -> None:
    taps, du, across = task.scratch, task.scratch + TAPS, ceil_div(p.channels, SIDE)
    start, stop = share(task, ceil_div(p.filters, SIDE) * across)
    for square in range(start, stop):
        left, top = square // across * SIDE, square % across * SIDE
        width, height = min(SIDE, p.filters - left), min(SIDE, p.channels - top)
        for e in range(PLANES):
            a, b = v + (e * _plane(count, p.channels) + top), dm + (e * _plane(count, p.filters) + left)
            c = du + e * SQUARE
            product(height, width, count, a, 1, p.channels + LINE, b, p.filters + LINE, 1, c, SIDE, nothing(), False)
        for k in range(height):
            for j in range(0, width, LANES):
                planes_to_taps(du + (k * SIDE + j), SQUARE, taps + (9 * k * SIDE + j), SIDE)
        transpose(taps, SIDE, dweight + 9 * (left * p.channels + top), 9 * p.channels, 9 * height, width)


def _planes(count: int, width: int) -> Array:
    return empty((PLANES, count * (width + LINE) + LINE))


def _convolve(x: Array, weight: Array, turned: bool, bias: Array | None, geometry: Geometry) -> Array:
    channels, filters = x.shape[1], weight.shape[turned]
    p, y = (
        winograd.patches_of(geometry, channels, filters),
        empty_channels_last((len(x), filters, *output_size(geometry))),
    )
    count = len(x) * p.each
    v = _planes(count, channels)
    _transform(tasks_for(v.size, count), p, count, x, v, None, None)
    scratch = TAPS + PLANES * (SQUARE + count * SIDE + LINE)
    _forward(-(-filters // SIDE), p, count, v, weight, turned, bias, y, scratch=scratch)
    return y


def forward(x: Array, weight: Array, bias: Array | None, geometry: Geometry) -> Array:
    return _convolve(x, weight, False, bias, geometry)


def backward_input(dy: Array, weight: Array, geometry: Geometry) -> Array:
    padding = tuple((2 - before, 2 - after) for before, after in geometry.padding)
    return _convolve(dy, weight, True, None, geometry._replace(spatial=dy.shape[2:], padding=padding))


def backward_weight(dy: Array, x: Array, geometry: Geometry) -> Array:
    channels, filters = x.shape[1], dy.shape[1]
    p, dweight = winograd.patches_of(geometry, channels, filters), empty((filters, channels, 3, 3))
    count = len(x) * p.each
    v, dm = _planes(count, channels), _planes(count, filters)
    _transform(tasks_for(v.size, count), p, count, x, v, dy, dm)
    squares = -(-filters // SIDE) * -(-channels // SIDE)
    _correlate(tasks_for(dweight.size, squares), p, count, v, dm, dweight, scratch=TAPS + PLANES * SQUARE)
    return dweight
