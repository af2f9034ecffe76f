"""Positions as angles. Pair i of C features turns by base^(−2i / C) radians a step, from fast to very slow."""

import numpy as np

from minigrad.backend.arrays import Array, xp


def waves(x: Array, start: int, base: float) -> tuple[Array, Array]:
    """The sines and cosines (T, C / 2) of the angles of x (..., T, C), whose first position is `start`."""
    library, (length, size) = xp(x), x.shape[-2:]
    # In float32, the angles of a long sequence would lose their last digits before the sine is taken.
    speeds = base ** (-library.arange(0, size, 2, dtype=np.float64) / size)
    angles = library.arange(start, start + length)[:, None] * speeds
    return library.sin(angles).astype(x.dtype), library.cos(angles).astype(x.dtype)


def rotate(x: Array, start: int, base: float, interleaved: bool, backward: bool = False) -> Array:
    """Turn each pair (a, b) of x (..., T, C) to (a · cos − b · sin, a · sin + b · cos). The gradient turns back.

    A pair is features i and i + C / 2, or with `interleaved` 2i and 2i + 1.
    """
    sin, cos = waves(x, start, base)
    sin = -sin if backward else sin
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else np.split(x, 2, -1)
    turned = [a * cos - b * sin, a * sin + b * cos]
    return np.stack(turned, -1).reshape(x.shape) if interleaved else np.concatenate(turned, -1)
