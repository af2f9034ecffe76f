"""Reading images at fractional positions, and choosing among boxes."""

import itertools
import math
from typing import Any, Literal

import numpy as np

from minigrad.autodiff import functional as F
from minigrad.autodiff.graph import value
from minigrad.backend.arrays import Array
from minigrad.onnx.runtime.common import Fixed, Number, Numbers, along, host, indices_along, library, near, numbers
from minigrad.onnx.runtime.resampling import cubic
from minigrad.onnx.runtime.windows import geometry, window_positions
from minigrad.ops.windows import Sizes


def grid_sample(
    x: Any,
    grid: Any,
    *,
    mode: Literal["linear", "nearest", "cubic", "bilinear", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = False,
) -> Any:
    """x (B, C, *spatial) at the points of grid (B, *points, axes), which run from −1 to 1, the last axis first."""
    places = []
    for axis, length in enumerate(x.shape[2:]):
        place = (grid[..., -1 - axis] + 1) * (length - align_corners) / 2 - 0.5 * (not align_corners)
        if not mode.endswith("cubic"):  # which pads each of its taps instead
            place = _padded(place, length, padding_mode, align_corners)
        places.append(place)
    return _sample(x, places, mode.removeprefix("bi"), padding_mode, align_corners).astype(x.dtype)


def affine_grid(theta: Any, size: Numbers, *, align_corners: bool = False) -> Any:
    """The grid for `grid_sample` that maps the pixels of an output (B, C, *spatial) by theta (B, axes, axes + 1)."""
    centres = [np.linspace(-1, 1, n) * (1 if align_corners else (n - 1) / n) for n in size[2:]]
    points = np.stack([*np.meshgrid(*centres, indexing="ij")[::-1], np.ones(size[2:])], -1)
    mapped = F.matmul(near(points.reshape(-1, len(size) - 1), theta, theta.dtype), theta.swapaxes(1, 2))
    return mapped.reshape(len(theta), *size[2:], len(centres))


def _padded(place: Any, length: int, padding_mode: str, align_corners: bool) -> Any:
    if padding_mode == "reflection" and length > 1:
        low, span = -0.5 * (not align_corners), length - align_corners
        place = low + span - abs((place - low) % (2 * span) - span)
    return place if padding_mode == "zeros" else np.clip(place, 0, length - 1)


def _sample(x: Any, places: list[Any], mode: str, padding_mode: str = "zeros", align_corners: bool = False) -> Any:
    """x (B, C, *spatial) at a place (B, *points) for each axis, in pixels. Gives (B, C, *points)."""
    taps: list[list[Any]] = []
    for place, length in zip(places, x.shape[2:], strict=True):
        start = np.rint(value(place)) if mode == "nearest" else np.floor(value(place))
        taps.append([])
        for offset in {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}[mode]:
            distance = place - (start + offset) if offset <= 0 else (start + offset) - place
            weight = np.ones_like(start) if mode == "nearest" else cubic(distance) if mode == "cubic" else 1 - distance
            index = _padded(start + offset, length, padding_mode, align_corners)
            inside = (index >= 0) & (index < length)
            taps[-1].append((np.where(inside, index, 0).astype(np.int64), np.where(inside, weight, 0)))
    pixels = np.moveaxis(x, 1, -1)
    total: Any = 0
    for corner in itertools.product(*taps):
        indices, weights = zip(*corner, strict=True)
        total = total + pixels[indices_along(places[0], 0), *indices] * np.expand_dims(math.prod(weights), -1)
    return np.moveaxis(total, -1, 1)


def deform_conv(
    x: Any,
    weight: Any,
    offset: Any,
    bias: Any = None,
    mask: Any = None,
    *,
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    offset_group: int = 1,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Any:
    """A convolution whose every tap is moved by `offset` and scaled by `mask`."""
    (batch, channels), spatial, kernel = x.shape[:2], x.shape[2:], kernel_shape or weight.shape[2:]
    regular = window_positions(spatial, kernel, *geometry(len(kernel), strides, pads, dilations))
    taps, *windows = regular[0].shape
    moves = offset.reshape(batch * offset_group, taps, len(kernel), *windows)
    places = [moves[:, :, axis] + near(place, x, x.dtype) for axis, place in enumerate(regular)]
    columns = _sample(x.reshape(batch * offset_group, channels // offset_group, *spatial), places, "linear")
    if mask is not None:
        columns = columns * mask.reshape(batch * offset_group, 1, taps, *windows)
    columns = columns.reshape(batch, group, channels // group * taps, math.prod(windows))
    y = F.matmul(weight.reshape(group, len(weight) // group, -1), columns).reshape(batch, len(weight), *windows)
    return y if bias is None else y + along(bias, 1, y.ndim)


def roi_align(
    x: Any,
    rois: Fixed,
    samples: Any,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "output_half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Any:
    """Pool each box (x₁, y₁, x₂, y₂) of its sample into a grid of bins, each from a few interpolated points."""
    centred = coordinate_transformation_mode == "half_pixel"
    pooled = []
    for sample, (left, top, right, bottom) in zip(
        numbers(samples), host(rois) * spatial_scale - 0.5 * centred, strict=True
    ):
        height, width = (extent if centred else max(extent, 1) for extent in (bottom - top, right - left))
        rows, row_weights = _bin_taps(top, height, output_height, sampling_ratio, x.shape[2])
        columns, column_weights = _bin_taps(left, width, output_width, sampling_ratio, x.shape[3])
        weights = near(row_weights[:, :, None, None] * column_weights, x, x.dtype)
        terms = x[sample][:, near(rows[:, :, None, None], x), near(columns, x)] * weights
        pooled.append(terms.mean((2, 4)) * 4 if mode == "avg" else terms.max((2, 4)))
    return np.stack(pooled) if pooled else library(x).zeros((0, x.shape[1], output_height, output_width), x.dtype)


def _bin_taps(start: float, extent: float, bins: int, points: int, length: int) -> tuple[Array, Array]:
    """The two pixels around each point of each bin along one axis, and their weights: both (bins, 2 · points)."""
    points = points or math.ceil(extent / bins)
    if points <= 0:
        return np.zeros((bins, 1), int), np.zeros((bins, 1))
    places = start + (np.arange(bins)[:, None] + (np.arange(points) + 0.5) / points) * extent / bins
    inside = np.tile((places >= -1) & (places <= length), 2)
    fraction, low = np.modf(places.clip(0, length - 1))
    return np.hstack([low, np.minimum(low + 1, length - 1)]).astype(int), np.hstack([1 - fraction, fraction]) * inside


def max_roi_pool(x: Any, rois: Fixed, *, pooled_shape: Sizes, spatial_scale: float = 1.0) -> Any:
    """The maximum of each bin of each box (sample, x₁, y₁, x₂, y₂), whose corners are rounded to whole pixels."""
    pooled, nothing = [], library(x).zeros(x.shape[1], x.dtype)
    for sample, *box in host(rois):
        left, top, right, bottom = (int(abs(corner) * spatial_scale + 0.5) * int(np.sign(corner)) for corner in box)
        bins = itertools.product(_bins(top, bottom, pooled_shape[0]), _bins(left, right, pooled_shape[1]))
        cells = [x[int(sample), :, rows, columns] for rows, columns in bins]
        pooled.append(np.stack([cell.max((1, 2)) if cell.size else nothing for cell in cells], 1))
    return (np.stack(pooled) if pooled else nothing[:0]).reshape(len(rois), x.shape[1], *pooled_shape)


def _bins(first: int, last: int, count: int) -> list[slice]:
    extent = max(last - first + 1, 1)
    return [
        slice(max(first + i * extent // count, 0), max(first - -(i + 1) * extent // count, 0)) for i in range(count)
    ]


def non_max_suppression(
    boxes: Fixed,
    scores: Fixed,
    most: Number = None,
    iou_threshold: Number = None,
    score_threshold: Number = None,
    *,
    center_point_box: bool = False,
) -> Any:
    """(sample, class, box) for the best boxes of each class that overlap no better one by more than the threshold."""
    first, second = host(boxes)[..., :2], host(boxes)[..., 2:]
    corners = (first - second / 2, first + second / 2) if center_point_box else (first, second)
    lows, highs, all_scores, chosen = np.minimum(*corners), np.maximum(*corners), host(scores), []
    for sample, label in np.ndindex(all_scores.shape[:2]):
        low, high, score = lows[sample], highs[sample], all_scores[sample, label]
        waiting, areas = np.argsort(-score, kind="stable"), (high - low).prod(-1)
        waiting = waiting if score_threshold is None else waiting[score[waiting] > score_threshold]
        for _ in range(min(most or 0, len(waiting))):
            if len(waiting):
                best, rest = waiting[0], waiting[1:]
                chosen.append((sample, label, best))
                shared = (np.minimum(high[best], high[rest]) - np.maximum(low[best], low[rest])).clip(0).prod(-1)
                union = areas[best] + areas[rest] - shared
                waiting = rest[shared / np.where(union > 0, union, 1) <= (iou_threshold or 0)]
    return near(np.reshape(chosen, (-1, 3)), boxes, np.int64)
