"""Padding of the last axes of an array: `padding` holds one (before, after) pair for each of them, in order.

constant    v v | a b c | v v           replicate   a a | a b c | c c
reflect     c b | a b c | b a           circular    b c | a b c | a b
"""

from functools import lru_cache
from typing import Literal

import numpy as np

from minigrad.backend.arrays import Array, xp
from minigrad.ops.op import op
from minigrad.ops.resample import Stencil, copying, resample, resample_backward
from minigrad.ops.windows import Index, Padding, Sizes

_NUMPY_MODES: dict[str, Literal["reflect", "edge", "wrap"]] = {
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


def padded_shape(shape: Sizes, padding: Padding) -> Sizes:
    """The shape that `pad` returns."""
    kept = len(shape) - len(padding)
    return (*shape[:kept], *(size + sum(pair) for size, pair in zip(shape[kept:], padding, strict=True)))


@op
def pad(x: Array, padding: Padding, mode: str = "constant", value: float = 0) -> Array:
    """x with a border. A constant border may be negative, and then crops."""
    if mode != "constant":
        return resample(x, _stencils(x.shape, padding, mode))
    y = xp(x).full(padded_shape(x.shape, padding), value, x.dtype)
    y[_inside(y.shape, padding)] = x[_inside(x.shape, _negated(padding))]
    return y


@pad.backward
def pad_backward(dy: Array, padding: Padding, mode: str = "constant") -> Array:
    """dx: the inside of dy, plus the gradient of each copy that the border made."""
    if mode != "constant":
        return resample_backward(dy, _stencils(padded_shape(dy.shape, _negated(padding)), padding, mode))
    return pad(dy, _negated(padding))


def _negated(padding: Padding) -> Padding:
    return tuple((-before, -after) for before, after in padding)


def _inside(shape: Sizes, padding: Padding) -> Index:
    axes = zip(shape[len(shape) - len(padding) :], padding, strict=True)
    return (..., *(slice(max(before, 0), max(size - max(after, 0), 0)) for size, (before, after) in axes))


def _stencils(shape: Sizes, padding: Padding, mode: str) -> list[Stencil]:
    return [_border(size, pair, mode) for size, pair in zip(shape[len(shape) - len(padding) :], padding, strict=True)]


@lru_cache(maxsize=256)
def _border(size: int, pair: tuple[int, int], mode: str) -> Stencil:
    return copying(size, np.pad(np.arange(size), pair, _NUMPY_MODES[mode]))
