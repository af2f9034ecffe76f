"""Direct convolution of any rank, on the register tile.

The input is copied once, channels-last and with its zero padding written out. In that copy, what window p sees at
position t of channel c lies at  window_offsets[p] + tap_offsets[t] + c:  a sum of one offset for the row of a matrix
and one for its column. So each pass is a `gathered_product`, and no im2col matrix is ever built:

    y        rows: windows             summed over: channels and taps     columns: filters
    dweight  rows: taps and channels   summed over: windows               columns: filters
    dx       rows: input pixels        summed over: filters and taps      columns: channels

With a stride, an input pixel is seen by only some of the taps. Pixels that share those taps form a phase, and dx is
one product for each phase, so that nothing is multiplied by an inserted zero.

Two kinds of convolution have a faster way, in files of their own: `depthwise`, and `winograd` for 3×3, with
`winograd_wide` for its largest weights.
"""

import functools
import itertools
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ... import host
from ..layout import (
    Shape,
    channels_last,
    dense,
    empty_channels_last,
    expect,
    optional,
    replaces_op,
    sum_parts,
    transposed,
)
from ..matmul.gathered import Left, Offsets, Result, Right, each_image, evenly, gathered_product
from ..matmul.product import DEPTH, HEIGHT
from ..matmul.tile import COLUMNS
from ..runtime.capture import holds, on_host
from ..runtime.launch import Task, kernel, share, tasks_for
from ..runtime.memory import Array, empty
from ..runtime.pointers import Floats, Indices
from ..simd.copying import clear, copy
from . import depthwise, winograd, winograd_wide
from .windows import Geometry, Padding, offsets, output_size


class PaddedCopy(NamedTuple):
    """How an image is copied with its padding. A line runs along the last spatial axis."""

    lines: Indices  # for each line of the copy, the image's line that it holds, or −1
    padded_lines: int
    source_lines: int
    before: int
    length: int
    after: int
    channels: int
    pixel: int  # floats from one pixel of the copy to the next


@functools.lru_cache(maxsize=256)
def _padded_copy(spatial: Shape, padding: Padding, channels: int) -> tuple[PaddedCopy | None, Shape, int]:
    """How to copy the image (None if it serves as it is), and the size of the copy and of its pixels."""
    if not any(map(any, padding)):
        return None, spatial, channels
    # Pixels a multiple of 1 KB apart would crowd a window into a few sets of the cache.
    pixel = channels + 16 if channels % 256 == 0 else channels
    lines = np.arange(prod(spatial[:-1]), dtype=np.int64).reshape(1, *spatial[:-1])
    lines = np.pad(lines, ((0, 0), *padding[:-1]), constant_values=-1).ravel()
    before, after = padding[-1]
    padded_copy = PaddedCopy(lines, len(lines), prod(spatial[:-1]), before, spatial[-1], after, channels, pixel)
    return padded_copy, tuple(size + sum(pair) for size, pair in zip(spatial, padding, strict=True)), pixel


@kernel
def _pad(task: Task, padded_copy: PaddedCopy, batch: int, x: Floats, padded: Floats) -> None:
    lines, padded_lines, source_lines, before, length, after, channels, pixel = padded_copy
    start, stop = share(task, batch * padded_lines)
    for number in range(start, stop):
        target, line = padded + number * (before + length + after) * pixel, lines[number % padded_lines]
        if line < 0:
            clear(target, (before + length + after) * pixel)
            continue
        source = x + (number // padded_lines * source_lines + line) * length * channels
        clear(target, before * pixel)
        runs, run = (1, length * channels) if pixel == channels else (length, channels)
        for i in range(runs):
            copy(source + i * channels, target + (before + i) * pixel, run)
        clear(target + (before + length) * pixel, after * pixel)


def _padded(x: Array, padding: Padding) -> Array:
    padded_copy, sizes, pixel = _padded_copy(x.shape[2:], padding, x.shape[1])
    if padded_copy is None:
        return x
    padded = empty((len(x), *sizes, pixel))
    _pad(tasks_for(padded.size), padded_copy, len(x), x, padded)
    return padded


class InputOffsets(NamedTuple):
    """Offsets into the padded input."""

    windows: Offsets
    by_channel: Offsets  # of each entry of a filter, in the weight's own order
    by_tap: Offsets  # the same with the channels innermost, so that neighbouring rows share cache lines
    entries: Offsets  # where the rows of `by_tap` belong in the transposed weight


@functools.lru_cache(maxsize=256)
def _input_offsets(geometry: Geometry, channels: int, filters: int, groups: int) -> InputOffsets:
    _, sizes, pixel = _padded_copy(geometry.spatial, geometry.padding, channels)
    starts = [np.arange(count) * step for count, step in zip(output_size(geometry), geometry.stride, strict=True)]
    taps = [np.arange(width) * gap for width, gap in zip(geometry.kernel, geometry.dilation, strict=True)]
    seen = np.arange(channels // groups)[:, None] + offsets(taps, sizes, pixel)
    entries = np.arange(seen.size, dtype=np.int64).reshape(seen.shape) * filters
    windows = each_image(offsets(starts, sizes, pixel), prod(sizes) * pixel)
    return InputOffsets(windows, each_image(seen.ravel()), each_image(seen.T.ravel()), each_image(entries.T.ravel()))


class Phase(NamedTuple):
    taps: Array  # the positions of the window that see these pixels
    pixels: Offsets  # in dx
    rows: Offsets  # in the padded dy
    steps: Offsets


@functools.lru_cache(maxsize=256)
def _phases(geometry: Geometry, channels: int, filters: int, groups: int) -> tuple[Padding, list[Phase], bool]:
    """How dy must be padded, the phases that some tap sees, and whether those are all."""
    counts, axes, padding = output_size(geometry), [], []
    for count, size, width, step, (before, _), gap in zip(counts, *geometry, strict=True):
        along, lowest, highest = [], 0, count - 1
        for first in range(min(step, size)):
            # Pixel first + m · step is at tap k of window m + shift, where that division leaves no remainder.
            shifts, remainders = np.divmod(first + before - np.arange(width) * gap, step)
            taps, pixels = np.flatnonzero(remainders == 0), np.arange(first, size, step)
            if len(taps):
                along.append((taps, pixels, shifts[taps]))
                lowest, highest = min(lowest, shifts[taps].min()), max(highest, shifts[taps].max() + len(pixels) - 1)
        axes.append([(taps, pixels, np.arange(len(pixels)), shifts - lowest) for taps, pixels, shifts in along])
        padding.append((int(-lowest), int(highest - count + 1)))

    _, sizes, pixel = _padded_copy(counts, tuple(padding), filters)
    phases = []
    for combination in itertools.product(*axes):
        taps_on, pixels_on, rows_on, shifts_on = map(list, zip(*combination, strict=True))
        phase = Phase(
            offsets(taps_on, geometry.kernel, 1),
            each_image(offsets(pixels_on, geometry.spatial, channels), prod(geometry.spatial) * channels),
            each_image(offsets(rows_on, sizes, pixel), prod(sizes) * pixel),
            each_image((np.arange(filters // groups)[:, None] + offsets(shifts_on, sizes, pixel)).ravel()),
        )
        phases.append(phase)
    return tuple(padding), phases, sum(phase.pixels.period for phase in phases) == prod(geometry.spatial)


def _geometry(
    x_shape: Shape, weight_shape: Shape, settings: tuple[Shape, Padding, Shape], groups: int
) -> tuple[Geometry, Shape]:
    """The geometry and the shape of y, where the shapes agree."""
    expect(len(x_shape) == len(weight_shape) >= 3 and min(*x_shape, *weight_shape, groups) >= 1)
    expect(x_shape[1] == weight_shape[1] * groups and weight_shape[0] % groups == 0)
    geometry = Geometry(tuple(x_shape[2:]), tuple(weight_shape[2:]), *settings)
    return geometry, (x_shape[0], weight_shape[0], *output_size(geometry))


@replaces_op
def conv(
    x: Array, weight: Array, bias: Array | None, stride: Shape, padding: Padding, dilation: Shape, groups: int
) -> Array:
    x, weight = channels_last(x), dense(weight)
    geometry, y_shape = _geometry(x.shape, weight.shape, (stride, padding, dilation), groups)
    channels, filters, bias = x.shape[1], len(weight), optional(bias, weight.shape[:1])
    if groups == channels == filters > 1:
        return depthwise.forward(x, weight, bias, geometry)
    if groups == 1 and winograd_wide.suits(geometry, len(x), channels, filters):
        return winograd_wide.forward(x, weight, bias, geometry)
    if groups == 1 and winograd.suits(geometry, len(x), channels, filters):
        return winograd.forward(x, weight, bias, geometry)
    y, plan, depth = (
        empty_channels_last(y_shape),
        _input_offsets(geometry, channels, filters, groups),
        weight.size // filters,
    )
    a = Left(_padded(x, padding), plan.windows, plan.by_channel, channels // groups)
    b = Right(weight, 1, depth, weight.size // groups)
    gathered_product(a, b, Result(y, evenly(filters), 0), bias, (y.size // filters, filters // groups, depth), groups)
    return y


@replaces_op
def conv_backward_input(
    dy: Array, weight: Array, x_shape: Shape, stride: Shape, padding: Padding, dilation: Shape, groups: int
) -> Array:
    weight = dense(weight)
    geometry, y_shape = _geometry(x_shape, weight.shape, (stride, padding, dilation), groups)
    dy, channels, (filters, columns) = channels_last(dy, y_shape), x_shape[1], weight.shape[:2]
    if groups == channels == filters > 1:
        return depthwise.backward_input(dy, weight, geometry)
    if groups == 1 and winograd_wide.suits(geometry, len(dy), channels, filters):
        return winograd_wide.backward_input(dy, weight, geometry)
    if groups == 1 and winograd.suits(geometry, len(dy), channels, filters):
        return winograd.backward_input(dy, weight, geometry)
    dy_padding, phases, complete = _phases(geometry, channels, filters, groups)
    dx, padded = empty_channels_last(x_shape), _padded(dy, dy_padding)
    if not complete:
        on_host(np.copyto, dx, 0)
    by_tap = transposed(weight.reshape(filters, columns, -1))
    for taps, pixels, rows, steps in phases:
        chosen = by_tap if len(taps) == by_tap.shape[1] else _some_taps(by_tap, taps)
        a, b = Left(padded, rows, steps, filters // groups), Right(chosen, columns, 1, chosen.size // groups)
        gathered_product(a, b, Result(dx, pixels, 0), None, (len(dy) * rows.period, columns, steps.period), groups)
    return dx


@replaces_op
def conv_backward_weight(
    dy: Array, x: Array, weight_shape: Shape, stride: Shape, padding: Padding, dilation: Shape, groups: int
) -> Array:
    x = channels_last(x)
    geometry, y_shape = _geometry(x.shape, weight_shape, (stride, padding, dilation), groups)
    dy, channels, filters = channels_last(dy, y_shape), x.shape[1], weight_shape[0]
    if groups == channels == filters > 1:
        return depthwise.backward_weight(dy, x, geometry)
    wide = winograd_wide.suits(geometry, len(x), channels, filters)
    if groups == 1 and (wide or winograd.suits(geometry, len(x), channels, filters, copies=3)):
        dweight = (winograd_wide if wide else winograd).backward_weight(dy, x, geometry)
        if holds(_is_finite, dweight):  # at an odd edge it can spread a NaN to taps that never saw it
            return dweight
    plan, rows, depth = _input_offsets(geometry, channels, filters, groups), prod(weight_shape[1:]), dy.size // filters
    # A small weight has too few blocks to go round, so the sum over the windows is cut into parts.
    blocks = groups * -(-rows // HEIGHT) * -(-filters // groups // COLUMNS)
    parts = tasks_for(depth * rows * filters // 16, depth // DEPTH or 1) if blocks < 8 * host.threads else 1
    found = empty((parts, 1, rows, filters))
    a = Left(_padded(x, padding), plan.by_tap, plan.windows, channels // groups)
    b, c = Right(dy, filters, 1, filters // groups), Result(found, plan.entries, rows * filters)
    gathered_product(a, b, c, None, (rows, filters // groups, depth), groups, parts)
    return transposed(sum_parts(found)).reshape(weight_shape)


def _some_taps(by_tap: Array, taps: Any) -> Array:
    chosen = empty((len(by_tap), len(taps), by_tap.shape[2]))
    on_host(np.take, by_tap, taps, 1, chosen, "clip")
    return chosen


def _is_finite(x: Array) -> bool:
    return bool(np.isfinite(x).all())
