"""Random numbers as a hash of their position, so that every backend and every thread count draws the same ones."""

from math import prod

import numpy as np

from minigrad.backend.arrays import Array, xp
from minigrad.ops.op import op


def _scramble(bits: Array) -> Array:
    """A one-to-one mix of 32 bits, with the constants of Chris Wellons's `lowbias32`."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x7FEB352D)
    bits = (bits ^ (bits >> 15)) * np.uint32(0x846CA68B)
    return bits ^ (bits >> 16)


@op(differentiable=False)
def uniform(like: Array, shape: tuple[int, ...], key: int) -> Array:
    """Float32 numbers in [0, 1) on the device of `like`. Number i depends only on i and the 64-bit key."""
    position = xp(like).arange(prod(shape), dtype=np.uint32)
    bits = _scramble(_scramble(position + np.uint32(key & 0xFFFFFFFF)) ^ np.uint32(key >> 32))
    return ((bits >> 8).astype(np.float32) * np.float32(2.0**-24)).reshape(shape)


@op
def dropout(x: Array, p: float, key: int) -> Array:
    """y = x · keep / (1 − p), where keep = uniform ≥ p.

    The key gives the same mask again, so this op is its own backward: dx = dropout(dy, p, key).
    """
    keep = uniform(x, x.shape, key) >= np.float32(p)
    return x * (keep * x.dtype.type(1 / (1 - p) if p < 1 else 0))


dropout.backward(lambda dy, p, key: dropout(dy, p, key))
