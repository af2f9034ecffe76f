"""Ranges and random numbers, made on the host.

Random numbers come from the library's stream. A node that has a `seed` draws from a stream of its own instead, which
starts afresh at each call.
"""

import math
from contextlib import nullcontext
from typing import Any

import numpy as np

from minigrad import random
from minigrad.onnx.runtime.common import DType, Number, Numbers, host, library, near


def arange(start: Number, limit: Number, step: Number, dtype: Any) -> Any:
    """start, start + step, ... up to but without `limit`."""
    if np.dtype(dtype).kind in "iu":
        return np.arange(start, limit, step, dtype=dtype)
    wide = np.float64 if dtype == np.float64 else np.float32
    start, limit, step = wide(start), wide(limit), wide(step)
    return (start + np.arange(max(math.ceil((limit - start) / step), 0), dtype=wide) * step).astype(dtype)


def _generator(seed: float | None) -> np.random.Generator:
    with nullcontext() if seed is None else random.replay(random.State(int(np.float64(seed).view(np.uint64)), 0)):
        return random.generator()


def random_uniform(shape: Numbers, dtype: Any, low: float = 0.0, high: float = 1.0, seed: float | None = None) -> Any:
    """Uniform in [low, high)."""
    return np.asarray(_generator(seed).uniform(low, high, shape)).astype(dtype)


def random_normal(shape: Numbers, dtype: Any, mean: float = 0.0, scale: float = 1.0, seed: float | None = None) -> Any:
    """Normal, with `scale` as the standard deviation."""
    return np.asarray(_generator(seed).normal(mean, scale, shape)).astype(dtype)


def bernoulli(chances: Any, dtype: Any, seed: float | None = None) -> Any:
    """1 with each of these probabilities, and else 0."""
    return (near(_generator(seed).random(chances.shape), chances) < chances).astype(dtype)


def multinomial(logits: Any, *, dtype: DType, sample_size: int = 1, seed: float | None = None) -> Any:
    """`sample_size` classes for each row of logits (B, classes), by Gumbel's trick."""
    noise = _generator(seed).gumbel(size=(len(logits), sample_size, logits.shape[1]))
    return near((host(logits)[:, None] + noise).argmax(-1), logits, dtype)


def dropout(x: Any, ratio: Number = None, training: Number = None, *, seed: float | None = None) -> tuple[Any, Any]:
    """Dropout whose mode is an input of the graph, and the mask of what it kept."""
    ratio = 0.5 if ratio is None else ratio
    if not training or not ratio:
        return x, library(x).ones(x.shape, bool)
    kept = near(_generator(seed).random(x.shape) >= ratio, x)
    return x * kept / (1 - ratio), kept
