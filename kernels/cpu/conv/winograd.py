"""3×3 convolution of stride 1 by Winograd's minimal filtering F(2×2, 3×3), as Lavin and Gray (2015) describe it.

Along one axis, two outputs of a 3-tap filter g on four inputs d take four multiplications and not six:

    m = (d₀ − d₂, d₁ + d₂, d₂ − d₁, d₁ − d₃) · (g₀, (g₀ + g₁ + g₂) / 2, (g₀ − g₁ + g₂) / 2, g₂)
    y = (m₀ + m₁ + m₂, m₁ − m₂ − m₃)

Along both, a patch of 4×4 pixels gives 2×2 outputs for 16 multiplications and not 36. The additions are done once for
each channel or filter, while the multiplications are summed over all channels: 16 matrix products, one for each place
in the patch, which is called a plane here. A thread takes a block of patches through all three steps in its cache.
The last vector of a pixel overlaps the one before it where need be, so that no load or store takes a mask.

dx is the same with the filter turned round. dweight runs the steps backwards. The constants are ±1 and ½, so rounding
is about that of the direct sum, and an output still depends only on the pixels of its own window.
"""

import functools
from math import prod
from typing import NamedTuple

from ... import host
from ..layout import empty_channels_last, sum_parts, transposed
from ..matmul.product import ceil_div, packed_product, product
from ..matmul.tile import COLUMNS
from ..runtime.compiling import inline, routine
from ..runtime.launch import Task, kernel, share, tasks_for
from ..runtime.memory import Array, empty
from ..runtime.pointers import Floats, Ints, given, nothing
from ..runtime.target import LANES
from ..simd.copying import Four, clear, load_four, store_four
from ..simd.vectors import Vector, load, spread, store
from .windows import LARGEST_TABLE, Geometry, output_size, sources

PLANES = 16
LEAST_CHANNELS = 16  # with fewer channels or filters, the additions cost what the multiplications save
LEAST_PATCHES = 48  # with fewer, so does transforming the weight
CACHED_WEIGHT = 256 * 256  # channels · filters; the planes of a larger weight need more patches to pay for them


class Patches(NamedTuple):
    inputs: Ints  # (patches, 16): the pixels of x in each patch of an image, or −1
    outputs: Ints  # (patches, 4): likewise for y
    each: int  # patches in an image
    x_size: int  # floats in an image
    y_size: int
    channels: int
    filters: int
    block: int  # patches at a time


def count_patches(geometry: Geometry) -> int:
    """The patches of one image, or 0 where the method does not apply."""
    if (geometry.kernel, geometry.stride, geometry.dilation) != ((3, 3), (1, 1), (1, 1)):
        return 0
    sizes = output_size(geometry)
    patches = prod(-(-size // 2) for size in sizes)
    fits = max(map(max, geometry.padding)) <= 2 and PLANES * prod(size + 5 for size in sizes) <= LARGEST_TABLE
    filled = 4 * patches <= 1.5 * prod(sizes)  # at an odd edge, half of a patch is wasted
    return patches if fits and filled else 0


def suits(geometry: Geometry, batch: int, channels: int, filters: int, copies: int = 1) -> bool:
    """Whether the method applies to this convolution and makes it faster, with so many `copies` of the planes."""
    least = copies * LEAST_PATCHES * max(1, channels * filters / CACHED_WEIGHT)
    return min(channels, filters) >= LEAST_CHANNELS and batch * count_patches(geometry) >= least


@functools.lru_cache(maxsize=64)
def patches_of(geometry: Geometry, channels: int, filters: int) -> Patches:
    sizes = output_size(geometry)
    padding = tuple((before, after + size % 2) for (before, after), size in zip(geometry.padding, sizes, strict=True))
    inputs = sources(Geometry(geometry.spatial, (4, 4), (2, 2), padding, (1, 1)))
    outputs = sources(Geometry(sizes, (2, 2), (2, 2), tuple((0, size % 2) for size in sizes), (1, 1)))
    x_size, y_size = prod(geometry.spatial) * channels, prod(sizes) * filters
    block = 24 if channels * filters <= 64 * 64 else 48  # a large weight is read less often for a large block
    return Patches(inputs, outputs, len(inputs), x_size, y_size, channels, filters, block)


@inline
def _plane(p: Patches, width: int) -> int:
    """Floats from one plane of a block to the next. The extra cache line spreads the planes over the cache's sets."""
    return p.block * width + 16


@inline
def _pixel(image: Floats, number: int, width: int) -> Vector:
    return load(image + number * width, LANES) if number >= 0 else spread(0)


@inline
def _mix_inputs(a: Vector, b: Vector, c: Vector, d: Vector) -> Four:
    return a - c, b + c, c - b, b - d


@inline
def _input_row(image: Floats, seen: Ints, width: int) -> Four:
    a, b = _pixel(image, seen[0], width), _pixel(image, seen[1], width)
    return _mix_inputs(a, b, _pixel(image, seen[2], width), _pixel(image, seen[3], width))


@routine
def transform_inputs(
    table: Ints, each: int, size: int, width: int, x: Floats, top: int, rows: int, v: Floats, plane: int
) -> None:
    """Patches `top` and on of x, into planes of shape (rows, width)."""
    for i in range(rows):
        image, seen = x + (top + i) // each * size, table + (top + i) % each * PLANES
        for vector in range(0, width, LANES):
            j = min(vector, width - LANES)
            at, target = image + j, v + (i * width + j)
            a, b = _input_row(at, seen, width), _input_row(at, seen + 4, width)
            c, d = _input_row(at, seen + 8, width), _input_row(at, seen + 12, width)
            store_four(target, 4 * plane, _mix_inputs(a[0], b[0], c[0], d[0]))
            store_four(target + plane, 4 * plane, _mix_inputs(a[1], b[1], c[1], d[1]))
            store_four(target + 2 * plane, 4 * plane, _mix_inputs(a[2], b[2], c[2], d[2]))
            store_four(target + 3 * plane, 4 * plane, _mix_inputs(a[3], b[3], c[3], d[3]))


@inline
def _mix_taps(a: Vector, b: Vector, c: Vector) -> Four:
    return a, 0.5 * (a + c + b), 0.5 * (a + c - b), c


@inline
def _tap_row(taps: Floats, apart: int, left: int) -> Four:
    return _mix_taps(load(taps, left), load(taps + apart, left), load(taps + 2 * apart, left))


@inline
def taps_to_planes(taps: Floats, apart: int, left: int, target: Floats, plane: int) -> None:
    """Nine vectors of a filter's taps, into the 16 planes."""
    a, b = _tap_row(taps, apart, left), _tap_row(taps + 3 * apart, apart, left)
    c = _tap_row(taps + 6 * apart, apart, left)
    store_four(target, 4 * plane, _mix_taps(a[0], b[0], c[0]))
    store_four(target + plane, 4 * plane, _mix_taps(a[1], b[1], c[1]))
    store_four(target + 2 * plane, 4 * plane, _mix_taps(a[2], b[2], c[2]))
    store_four(target + 3 * plane, 4 * plane, _mix_taps(a[3], b[3], c[3]))


@kernel
def _transform_weight(task: Task, depth: int, columns: int, turned: bool, weight: Floats, u: Floats) -> None:
    """A weight of shape (depth, 9, columns), into planes of packed panels."""
    plane, apart = ceil_div(columns, COLUMNS) * depth * COLUMNS + 16, -columns if turned else columns
    start, stop = share(task, depth)
    for k in range(start, stop):
        for j in range(0, columns, LANES):
            taps, left = weight + ((9 * k + 8 * turned) * columns + j), columns - j
            target = u + ((j // COLUMNS * depth + k) * COLUMNS + j % COLUMNS)
            taps_to_planes(taps, apart, left, target, plane)


@inline
def _mix_outputs(m: Four) -> tuple[Vector, Vector]:
    return m[0] + m[1] + m[2], m[1] - m[2] - m[3]


@inline
def _store_two(image: Floats, seen: Ints, width: int, m: Four, bias: Vector) -> None:
    first, second = _mix_outputs(m)
    if seen[0] >= 0:
        store(image + seen[0] * width, LANES, first + bias)
    if seen[1] >= 0:
        store(image + seen[1] * width, LANES, second + bias)


@kernel
def _forward(task: Task, p: Patches, batch: int, x: Floats, u: Floats, u_plane: int, bias: Floats, y: Floats) -> None:
    channels, filters, plane = p.channels, p.filters, _plane(p, p.filters)
    v, m = task.scratch, task.scratch + PLANES * _plane(p, channels)
    start, stop = share(task, batch * p.each)
    for top in range(start, stop, p.block):
        rows = min(p.block, stop - top)
        transform_inputs(p.inputs, p.each, p.x_size, channels, x, top, rows, v, _plane(p, channels))
        for e in range(PLANES):
            a = v + e * _plane(p, channels)
            packed_product(rows, filters, channels, a, channels, u + e * u_plane, m + e * plane, nothing(), False)
        for i in range(rows):
            image, seen = y + (top + i) // p.each * p.y_size, p.outputs + (top + i) % p.each * 4
            for vector in range(0, filters, LANES):
                j = min(vector, filters - LANES)
                at = m + (i * filters + j)
                shift = load(bias + j, LANES) if given(bias) else spread(0)
                planes_to_outputs(at, plane, shift, image + j, seen, filters)


@inline
def planes_to_outputs(at: Floats, plane: int, shift: Vector, image: Floats, seen: Ints, filters: int) -> None:
    """A vector of each plane, into the four pixels of a patch of y."""
    a, b = _output_column(at, plane), _output_column(at + plane, plane)
    c, d = _output_column(at + 2 * plane, plane), _output_column(at + 3 * plane, plane)
    _store_two(image, seen, filters, (a[0], b[0], c[0], d[0]), shift)
    _store_two(image, seen + 2, filters, (a[1], b[1], c[1], d[1]), shift)


@inline
def _output_column(m: Floats, plane: int) -> tuple[Vector, Vector]:
    return _mix_outputs(load_four(m, 4 * plane))


def _scratch(p: Patches) -> int:
    return PLANES * (p.block * (p.channels + p.filters) + 32)


def _tasks(p: Patches, batch: int) -> int:
    return tasks_for(batch * p.each * p.channels * p.filters, max(host.threads, batch * p.each // p.block))


def _convolve(x: Array, by_tap: Array, turned: bool, bias: Array | None, geometry: Geometry) -> Array:
    """`by_tap` has shape (channels, 9, filters)."""
    channels, _, filters = by_tap.shape
    u = empty((PLANES, -(-filters // COLUMNS) * channels * COLUMNS + 16))
    _transform_weight(tasks_for(u.size, channels), channels, filters, turned, by_tap, u)
    p, y = patches_of(geometry, channels, filters), empty_channels_last((len(x), filters, *output_size(geometry)))
    _forward(_tasks(p, len(x)), p, len(x), x, u, u.shape[1], bias, y, scratch=_scratch(p))
    return y


def forward(x: Array, weight: Array, bias: Array | None, geometry: Geometry) -> Array:
    filters, channels = weight.shape[:2]
    by_tap = transposed(weight.reshape(1, filters, -1)).reshape(channels, 9, filters)
    return _convolve(x, by_tap, False, bias, geometry)


def backward_input(dy: Array, weight: Array, geometry: Geometry) -> Array:
    padding = tuple((2 - before, 2 - after) for before, after in geometry.padding)
    by_tap = transposed(weight.reshape(*weight.shape[:2], 9))
    return _convolve(dy, by_tap, True, None, geometry._replace(spatial=dy.shape[2:], padding=padding))


@inline
def _unmix_outputs(a: Vector, b: Vector) -> Four:
    return a, a + b, a - b, 0 - b


@inline
def outputs_to_planes(at: Floats, seen: Ints, filters: int, target: Floats, plane: int) -> None:
    """The gradient of `planes_to_outputs`."""
    a = _unmix_outputs(_pixel(at, seen[0], filters), _pixel(at, seen[1], filters))
    b = _unmix_outputs(_pixel(at, seen[2], filters), _pixel(at, seen[3], filters))
    store_four(target, 4 * plane, _unmix_outputs(a[0], b[0]))
    store_four(target + plane, 4 * plane, _unmix_outputs(a[1], b[1]))
    store_four(target + 2 * plane, 4 * plane, _unmix_outputs(a[2], b[2]))
    store_four(target + 3 * plane, 4 * plane, _unmix_outputs(a[3], b[3]))


@kernel
def _correlate(task: Task, p: Patches, batch: int, x: Floats, dy: Floats, parts: Floats) -> None:
    """The gradient of the transformed weight, as planes of shape (channels, filters)."""
    channels, filters, plane = p.channels, p.filters, _plane(p, p.filters)
    v, dm = task.scratch, task.scratch + PLANES * _plane(p, channels)
    du = parts + task.number * PLANES * channels * filters
    start, stop = share(task, batch * p.each)
    clear(du, 0 if start < stop else PLANES * channels * filters)
    for top in range(start, stop, p.block):
        rows = min(p.block, stop - top)
        transform_inputs(p.inputs, p.each, p.x_size, channels, x, top, rows, v, _plane(p, channels))
        for i in range(rows):
            image, seen = dy + (top + i) // p.each * p.y_size, p.outputs + (top + i) % p.each * 4
            for vector in range(0, filters, LANES):
                j = min(vector, filters - LANES)
                at, target = image + j, dm + (i * filters + j)
                outputs_to_planes(at, seen, filters, target, plane)
        for e in range(PLANES):
            left, right, sums = v + e * _plane(p, channels), dm + e * plane, du + e * channels * filters
            product(
                channels, filters, rows, left, 1, channels, right, filters, 1, sums, filters, nothing(), top > start
            )


@inline
def _unmix_taps(du: Four) -> tuple[Vector, Vector, Vector]:
    both = 0.5 * (du[1] + du[2])
    return du[0] + both, 0.5 * (du[1] - du[2]), both + du[3]


@inline
def _store_taps(target: Floats, apart: int, du: Four) -> None:
    a, b, c = _unmix_taps(du)
    store(target, LANES, a)
    store(target + apart, LANES, b)
    store(target + 2 * apart, LANES, c)


@inline
def planes_to_taps(at: Floats, plane: int, target: Floats, apart: int) -> None:
    """The gradient of `taps_to_planes`."""
    a, b = _unmix_taps(load_four(at, 4 * plane)), _unmix_taps(load_four(at + plane, 4 * plane))
    c = _unmix_taps(load_four(at + 2 * plane, 4 * plane))
    d = _unmix_taps(load_four(at + 3 * plane, 4 * plane))
    _store_taps(target, apart, (a[0], b[0], c[0], d[0]))
    _store_taps(target + 3 * apart, apart, (a[1], b[1], c[1], d[1]))
    _store_taps(target + 6 * apart, apart, (a[2], b[2], c[2], d[2]))


@kernel
def _to_taps(task: Task, channels: int, filters: int, du: Floats, by_tap: Floats) -> None:
    plane = channels * filters
    start, stop = share(task, channels)
    for k in range(start, stop):
        for vector in range(0, filters, LANES):
            j = min(vector, filters - LANES)
            at, target = du + (k * filters + j), by_tap + (9 * k * filters + j)
            planes_to_taps(at, plane, target, filters)


def backward_weight(dy: Array, x: Array, geometry: Geometry) -> Array:
    channels, filters = x.shape[1], dy.shape[1]
    p, by_tap = patches_of(geometry, channels, filters), empty((1, 9 * channels, filters))
    most = host.threads * (2 if channels * filters <= 1 << 13 else 1)  # each task costs a copy of the planes
    parts = empty((min(_tasks(p, len(x)), most), PLANES, channels, filters))
    _correlate(len(parts), p, len(x), x, dy, parts, scratch=_scratch(p))
    _to_taps(tasks_for(by_tap.size, channels), channels, filters, sum_parts(parts), by_tap)
    return transposed(by_tap).reshape(filters, channels, 3, 3)
