"""Where sliding windows look, as tables that are worked out once for each geometry. They make kernels blind to rank."""

import functools
from math import prod
from typing import NamedTuple

import numpy as np

from ..layout import Shape, expect
from ..runtime.memory import Array

Padding = tuple[tuple[int, int], ...]

LARGEST_TABLE = 1 << 24  # entries; beyond this the reference op, which needs none, does the work


class Geometry(NamedTuple):
    spatial: Shape
    kernel: Shape
    stride: Shape
    padding: Padding
    dilation: Shape


@functools.lru_cache(maxsize=1024)
def output_size(geometry: Geometry) -> Shape:
    """How many windows fit along each axis. Declines a geometry that makes no sense."""
    expect(geometry.spatial and len(set(map(len, geometry))) == 1)
    sizes = []
    for size, width, step, (before, after), gap in zip(*geometry, strict=True):
        expect(min(size, width, step, gap) >= 1 and min(before, after) >= 0)
        sizes.append(int((size + before + after - gap * (width - 1) - 1) // step + 1))
    expect(min(sizes) >= 1)
    return tuple(sizes)


def offsets(positions: list[Array], sizes: Shape, element: int) -> Array:
    """Where each combination of positions, in row-major order, lies in an array of shape (*sizes, element)."""
    table = np.zeros(1, np.int64)
    for along, size in zip(positions, sizes, strict=True):
        table = (table[:, None] * size + along).ravel()
    return table * element


@functools.lru_cache(maxsize=64)
def sources(geometry: Geometry) -> Array:
    """(windows, taps): the input pixel that each position of each window sees, or −1 for padding."""
    counts = output_size(geometry)
    expect(max(prod(counts), prod(geometry.spatial)) * prod(geometry.kernel) <= LARGEST_TABLE)
    table = np.zeros((1, 1), np.int32)
    for count, size, width, step, (before, _), gap in zip(counts, *geometry, strict=True):
        along = (np.arange(count)[:, None] * step + np.arange(width) * gap - before)[None, :, None, :]
        so_far = table[:, None, :, None]
        table = np.where((so_far < 0) | (along < 0) | (along >= size), -1, so_far * size + along)
        table = table.reshape(len(table) * count, -1)
    return np.ascontiguousarray(table, np.int32)


@functools.lru_cache(maxsize=64)
def viewers(geometry: Geometry) -> Array:
    """(input pixels, taps): the window that sees each pixel at each position, or −1. The inverse of `sources`."""
    forward = sources(geometry)
    table = np.full((prod(geometry.spatial), forward.shape[1]), -1, np.int32)
    window, tap = np.nonzero(forward >= 0)
    table[forward[window, tap], tap] = window
    return table


@functools.lru_cache(maxsize=1024)
def is_tiling(geometry: Geometry) -> bool:
    """Whether the windows lie side by side, and cover the input and nothing else."""
    return all(
        step == width and size % width == 0 and gap == 1 and padding == (0, 0)
        for size, width, step, padding, gap in zip(*geometry, strict=True)
    )
