"""What ONNX's convolutions and pools have beyond the library's."""

from math import prod
from typing import Any

import numpy as np

from minigrad.autodiff import functional as F
from minigrad.autodiff.functional.arguments import each_axis, each_side
from minigrad.autodiff.graph import value
from minigrad.onnx.runtime.common import Numbers, indices_along, library, near
from minigrad.onnx.runtime.indexing import scatter_elements
from minigrad.ops import pool
from minigrad.ops.windows import Padding, Sizes, ceil_padding, output_size, spans


def same_padding(spatial: Sizes, kernel: Sizes, stride: Sizes, dilation: Sizes, lower: bool = False) -> Padding:
    """The padding that leaves ⌈size / stride⌉ outputs. An odd one goes after the axis, or with `lower` before it."""
    reaches = zip(spatial, spans(kernel, dilation), stride, strict=True)
    return _halves([max(span - 1 - (size - 1) % step, 0) for size, span, step in reaches], lower)


def transposed_padding(
    spatial: Sizes, kernel: Sizes, stride: Sizes, dilation: Sizes, extra: Sizes, target: Sizes, lower: bool = False
) -> tuple[Padding, Sizes]:
    """The padding and the output padding with which a transposed convolution gives the `target` size."""
    axes = zip(spatial, spans(kernel, dilation), stride, extra, target, strict=True)
    surplus = [step * (size - 1) + span + more - wanted for size, span, step, more, wanted in axes]
    grown = tuple(more - min(total, 0) for more, total in zip(extra, surplus, strict=True))
    return _halves([max(total, 0) for total in surplus], lower), grown


def _halves(totals: list[int], lower: bool) -> Padding:
    return tuple(((total + lower) // 2, (total + (not lower)) // 2) for total in totals)


def pad_spatial(x: Any, padding: Padding) -> Any:
    """x (B, C, *spatial) with zeros around it."""
    return np.pad(x, [(0, 0), (0, 0), *padding])


def max_pool_indices(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    column_major: bool = False,
) -> Any:
    """Where each window's maximum lies, as an index into the whole of x, flattened."""
    x, spatial, rank = value(x), x.shape[2:], x.ndim - 2
    kernel, dilation = each_axis("kernel_size", kernel_size, rank), each_axis("dilation", dilation, rank)
    stride, padding = each_axis("stride", stride or kernel, rank), each_side(padding, rank)
    padding = ceil_padding(spatial, kernel, stride, padding, dilation) if ceil_mode else padding
    winner = pool.max_pool(x, kernel, stride, padding, dilation)[1].astype(np.int64)
    found = (indices_along(winner, 0) * x.shape[1] + indices_along(winner, 1)) * prod(spatial)
    for axis in range(rank):
        tap = winner // prod(kernel[axis + 1 :]) % kernel[axis]
        position = indices_along(winner, axis + 2) * stride[axis] - padding[axis][0] + tap * dilation[axis]
        found = found + position * prod(spatial[:axis] if column_major else spatial[axis + 1 :])
    return found


def max_unpool(
    x: Any, indices: Any, shape: Numbers = None, *, kernel_shape: Sizes, pads: Numbers = None, strides: Numbers = None
) -> Any:
    """Zeros, with each entry of x back where `max_pool_indices` found it."""
    if shape is None:
        stride, padding, _ = geometry(len(kernel_shape), strides, pads, None)
        axes = zip(x.shape[2:], kernel_shape, stride, padding, strict=True)
        shape = (*x.shape[:2], *((size - 1) * step + span - sum(ends) for size, span, step, ends in axes))
    return scatter_elements(library(x).zeros(prod(shape), x.dtype), indices.reshape(-1), x.reshape(-1)).reshape(shape)


def geometry(rank: int, strides: Numbers, pads: Numbers, dilations: Numbers) -> tuple[Sizes, Padding, Sizes]:
    """ONNX's three attributes, as the library's stride, padding and dilation."""
    pads = pads or (0,) * (2 * rank)
    return strides or (1,) * rank, tuple(zip(pads[:rank], pads[rank:], strict=True)), dilations or (1,) * rank


def window_positions(spatial: Sizes, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes) -> list[Any]:
    """For each axis, the coordinate that each tap of each window reads: host arrays of shape (taps, *windows)."""
    rank = len(kernel)
    grid = np.indices((*kernel, *output_size(spatial, kernel, stride, padding, dilation)))
    places = [grid[i] * dilation[i] + grid[rank + i] * stride[i] - padding[i][0] for i in range(rank)]
    return [place.reshape(prod(kernel), *place.shape[rank:]) for place in places]


def col2im(
    columns: Any,
    size: Numbers,
    block: Numbers,
    *,
    dilations: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Any:
    """Add columns (B, C · taps, windows) back into images (B, C, *size), each entry where its window lay."""
    stride, padding, dilation = geometry(len(size), strides, pads, dilations)
    sizes = [length + before + after for length, (before, after) in zip(size, padding, strict=True)]
    places = window_positions(size, block, stride, padding, dilation)
    index = [near(place + before, columns) for place, (before, _) in zip(places, padding, strict=True)]
    blocks = columns.reshape(len(columns), columns.shape[1] // prod(block), *places[0].shape)
    images = F.put(library(columns).zeros((*blocks.shape[:2], *sizes), columns.dtype), (..., *index), blocks, "add")
    return images[..., *(slice(before, before + length) for length, (before, _) in zip(size, padding, strict=True))]
