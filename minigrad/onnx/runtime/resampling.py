"""Resize: each output is a weighted sum of a few inputs, one axis after another."""

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.errors import ShapeError
from minigrad.onnx.runtime.common import Numbers, along, near
from minigrad.ops.resample import Stencil, resample

Transformation: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda place: np.ceil(place - 0.5),
    "round_prefer_ceil": lambda place: np.floor(place + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def cubic(distance: Any, a: float = -0.75) -> Any:
    """Keys's cubic kernel, at distances from 0 up."""
    inner = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    outer = ((distance - 5) * distance + 8) * distance * a - 4 * a
    return np.where(distance <= 1, inner, np.where(distance < 2, outer, 0))


def resize(
    x: Any,
    roi: Numbers = None,
    scales: Numbers = None,
    sizes: Numbers = None,
    *,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    coordinate_transformation_mode: Transformation = "half_pixel",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"] = "round_prefer_floor",
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    axes: Numbers = None,
    antialias: bool = False,
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
) -> Any:
    """Resize by `scales` or to `sizes`. The rounding "simple" is opset 10's: down when enlarging, else up."""
    axes, dtype = axes or range(x.ndim), x.dtype
    scales, sizes = _scales_and_sizes([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    cropping = coordinate_transformation_mode == "tf_crop_and_resize"
    x = x if dtype.kind == "f" or mode == "nearest" else x.astype(np.float64)
    for i, (axis, scale, size) in enumerate(zip(axes, scales, sizes, strict=True)):
        length, window = x.shape[axis], roi[i :: len(axes)] if cropping and roi else (0, 1)
        if scale == 1 and size == length and window == (0, 1):
            continue
        places = _places(coordinate_transformation_mode, length, size, scale, *window)
        if mode == "nearest":
            rounding = nearest_mode if nearest_mode != "simple" else "floor" if scale >= 1 else "ceil"
            x = np.take(x, near(_ROUNDINGS[rounding](places).clip(0, length - 1), x, np.int64), axis)
        else:
            width = min(scale, 1) if antialias else 1
            stencil = _stencil(places, length, width, cubic_coeff_a if mode == "cubic" else None, exclude_outside)
            x = np.moveaxis(resample(np.moveaxis(x, axis, -1), [stencil]), -1, axis)
        if cropping:
            outside = near((places < 0) | (places > length - 1), x)
            x = np.where(along(outside, axis, x.ndim), x.dtype.type(extrapolation_value), x)
    return x if x.dtype == dtype else np.rint(x).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def _scales_and_sizes(lengths: list[int], scales: Numbers, sizes: Numbers, policy: str) -> tuple[Numbers, Numbers]:
    if len(sizes or scales or ()) != len(lengths) or not min(sizes or scales) > 0:
        raise ShapeError(f"Resize needs a positive scale or size for each of {lengths}, but got {sizes or scales}.")
    if not sizes:
        scales = [float(np.float32(scale)) for scale in scales]
        # In float32, as ONNX infers it: 10 times 0.7 is 7 there, and 6.9999999 in float64.
        return scales, [math.floor(np.float32(n * scale)) for n, scale in zip(lengths, scales, strict=True)]
    scales = [size / length for size, length in zip(sizes, lengths, strict=True)]
    if policy == "stretch":
        return scales, sizes
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [scale] * len(lengths), [int(scale * length + 0.5) for length in lengths]


def _places(mode: str, length: int, size: int, scale: float, start: float, end: float) -> Array:
    """Where along the input each output is read."""
    outputs = np.arange(size, dtype=np.float64)
    if mode in ("align_corners", "tf_crop_and_resize"):
        if size == 1:
            return outputs + (mode != "align_corners") * (start + end) * (length - 1) / 2
        places = start * (length - 1) + outputs * (end - start) * (length - 1) / (size - 1)
    elif mode in ("asymmetric", "tf_half_pixel_for_nn"):
        places = (outputs + 0.5 * (mode != "asymmetric")) / scale
    elif mode == "pytorch_half_pixel" and size == 1:
        places = outputs
    else:
        places = (outputs + 0.5) / scale - 0.5 + (mode == "half_pixel_symmetric") * (length - size / scale) / 2
    # A scale has only the digits of a float32, and a place just short of a whole number would round the wrong way.
    return places.astype(np.float32).astype(np.float64)


def _stencil(places: Array, length: int, width: float, cubic_a: float | None, exclude_outside: bool) -> Stencil:
    """The linear or cubic kernel around each place, stretched by 1 / width. Past the ends it reads the edge."""
    reach = math.ceil((1 if cubic_a is None else 2) / width)
    sources = np.floor(places)[:, None] + np.arange(1 - reach, reach + 1)
    distances = abs(sources - places[:, None]) * width
    weights = np.maximum(1 - distances, 0) if cubic_a is None else cubic(distances, cubic_a)
    if exclude_outside:
        weights = np.where((sources >= 0) & (sources < length), weights, 0)
    totals = weights.sum(1, keepdims=True)
    weights = weights / np.where(totals == 0, 1, totals)
    targets = np.arange(len(places)).repeat(2 * reach)
    return Stencil(length, len(places), targets, sources.clip(0, length - 1).astype(int).ravel(), weights.ravel())
