"""Quantised numbers: x ≈ (q − zero) · scale. No gradient passes through q."""

from typing import Any

import numpy as np

from minigrad.autodiff.graph import value
from minigrad.onnx.runtime import arithmetic
from minigrad.onnx.runtime.common import along


def quantize(
    x: Any, scale: Any, zero: Any, dtype: Any, axis: int = 1, block_size: int = 0, saturate: bool = True
) -> Any:
    """q = round(x / scale) + zero, within the range of `dtype`. Halves round to even."""
    scaled, dtype = value(x) / _spread(value(scale), x, axis, block_size), np.dtype(dtype)
    shift = None if zero is None else _spread(zero.astype(np.float32), x, axis, block_size)
    if "int" in dtype.name:
        bits = int(dtype.name.rpartition("t")[2])
        low = 0 if dtype.name.startswith("u") else -(2 ** (bits - 1))
        whole = np.rint(scaled).astype(np.float64) + (0 if shift is None else shift)
        return np.clip(whole, low, low + 2**bits - 1).astype(np.int32).astype(dtype)
    scaled = scaled if shift is None else scaled + shift
    return arithmetic.saturate(scaled, dtype) if saturate else scaled.astype(dtype)


def dequantize(q: Any, scale: Any, zero: Any = None, axis: int = 1, block_size: int = 0) -> Any:
    """x = (q − zero) · scale, in float32."""
    shift = 0 if zero is None else _spread(zero.astype(np.float32), q, axis, block_size)
    return (q.astype(np.float32) - shift) * _spread(scale.astype(np.float32), q, axis, block_size)


def centre(q: Any, zero: Any, axis: int) -> Any:
    """q − zero as float64, in which the sums of integer products are exact, and which every backend can multiply."""
    return q.astype(np.float64) - (0 if zero is None else per_axis(zero, q, axis))


def per_axis(numbers: Any, x: Any, axis: int) -> Any:
    """One number, or one for each entry along an axis of x, ready to broadcast against x."""
    if numbers.size == 1:
        return numbers.reshape(())
    return along(numbers, axis, x.ndim) if numbers.ndim == 1 else numbers


def requantize(sums: Any, a_scale: Any, b_scale: Any, scale: Any, zero: Any, axis: int) -> Any:
    """The quantised result of a product, out of its exact integer sums. `axis` is that of b's scales."""
    a_scale, b_scale, scale = (part.astype(np.float32) for part in (a_scale, b_scale, scale))
    factor = per_axis(a_scale, sums, -2) * per_axis(b_scale, sums, axis) / per_axis(scale, sums, -2)
    return quantize(sums * factor, np.ones_like(scale), zero, zero.dtype, axis=-2)


def _spread(numbers: Any, x: Any, axis: int, block_size: int) -> Any:
    if not block_size:
        return per_axis(numbers, x, axis)
    return np.moveaxis(np.moveaxis(np.repeat(numbers, block_size, axis), axis, 0)[: x.shape[axis]], 0, axis)
