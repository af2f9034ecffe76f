"""Rotary positions in one pass over the heads, where they lie. All layers turn by the same angles, which are kept."""

import functools

import numpy as np

from .layout import checked, dense, expect, replaces_op
from .runtime.capture import on_host
from .runtime.launch import Task, kernel, share, tasks_for
from .runtime.memory import INT64, Array, empty
from .runtime.pointers import Floats
from .runtime.target import LANES
from .simd.vectors import load, store


@functools.lru_cache(maxsize=2)  # forward and backward
def _waves(places: bytes, size: int, base: float) -> Array:
    """For each position, the sines and then the cosines."""
    angles = np.frombuffer(places, INT64)[:, None] * base ** (-np.arange(0, size, 2) / size)
    return np.concatenate([np.sin(angles), np.cos(angles)], 1, dtype=np.float32)


def _copy_waves(waves: Array, places: Array, base: float) -> None:
    waves[...] = _waves(places.tobytes(), waves.shape[1], base)


@kernel
def _rotate(task: Task, x: Floats, waves: Floats, y: Floats, tokens: int, places: int, heads: int, half: int) -> None:
    start, stop = share(task, tokens)
    for token in range(start, stop):
        angles = waves + token % places * 2 * half
        for head in range(token * heads, (token + 1) * heads):
            for j in range(0, half, LANES):
                at, left = head * 2 * half + j, half - j
                a, b = load(x + at, left), load(x + (at + half), left)
                sin, cos = load(angles + j, left), load(angles + (half + j), left)
                store(y + at, left, a * cos - b * sin)
                store(y + (at + half), left, a * sin + b * cos)


@replaces_op
def rotate(x: Array, places: Array, base: float, interleaved: bool) -> Array:
    expect(checked(x).ndim == 4 and not interleaved and x.shape[3] % 2 == 0)
    batch, heads, length, size = x.shape
    expect(checked(places, None, INT64).shape in ((length,), (batch, length)))
    by_token, y = dense(x.swapaxes(1, 2)), empty((batch, length, heads, size))
    on_host(_copy_waves, waves := empty((places.size, size)), places, base)
    _rotate(tasks_for(x.size), by_token, waves, y, batch * length, places.size, heads, size // 2)
    return y.swapaxes(1, 2)
