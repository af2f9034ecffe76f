"""Positions as angles. Pair i of C features turns by base^(−2i / C) radians a step, from fast to very slow."""

from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, xp
from minigrad.ops.op import op


@op(differentiable=False)
def positions(x: Array, axis: int, start: int) -> Array:
    """start, start + 1, ...: one for each entry along an axis of x. As an op, it follows x to any length in ONNX."""
    return xp(x).arange(start, start + x.shape[axis], dtype=np.int64)


def waves(places: Array, size: int, base: float, dtype: Any) -> tuple[Array, Array]:
    """The sines and cosines (..., size / 2) of the angles at integer positions (...)."""
    # In float32, the angles of a long sequence would lose their last digits before the sine is taken.
    angles = places[..., None] * base ** (-xp(places).arange(0, size, 2, dtype=np.float64) / size)
    return np.sin(angles).astype(dtype), np.cos(angles).astype(dtype)


@op
def rotate(x: Array, places: Array, base: float, interleaved: bool) -> Array:
    """Turn each pair (a, b) of x (B, ..., T, C) to (a · cos − b · sin, a · sin + b · cos). `places` is (T,) or (B, T).

    A pair is features i and i + C / 2, or with `interleaved` 2i and 2i + 1.
    """
    if places.ndim == 2:
        places = places.reshape(len(x), *[1] * (x.ndim - 3), x.shape[-2])
    half = x.shape[-1] // 2
    sin, cos = waves(places, 2 * half, base, x.dtype)
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else (x[..., :half], x[..., half:])
    turned = [a * cos - b * sin, a * sin + b * cos]
    return np.stack(turned, -1).reshape(x.shape) if interleaved else np.concatenate(turned, -1)


@rotate.backward(of="x")
def _turn_back(dy: Array, places: Array, base: float, interleaved: bool) -> Array:
    return rotate(dy, -places, base, interleaved)
