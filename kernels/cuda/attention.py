"""Attention: batched products by cuBLAS, and one kernel between them.

`settings` is the reference op's mask, causal, scale, dropout_p and dropout_key. CuPy's batched product copies an
operand that is not in C order, so what is used twice is copied once, beforehand.
"""

from collections.abc import Iterator
from math import prod
from typing import Any

import cupy

from .elementwise import dropout_settings
from .launcher import Array, Source, each_row, new, suits

SOURCE = Source("attention.cu")

SCORES_AT_ONCE = 2**27  # numbers, or half a gigabyte. The reference can cut up a sample that has more.


def _describe(q: Array, k: Array, mask: Array | None, causal: bool, scale: float, p: float, key: int) -> Any:
    """The fields of `struct Attention`."""
    shape = (1, 1, 1, 1) if mask is None else mask.shape
    strides = [0 if size == 1 else prod(shape[axis + 1 :]) for axis, size in enumerate(shape)]
    return mask, strides, q.shape[1], q.shape[2], k.shape[2], dropout_settings(p, key), scale, causal


def _samples_at_once(q: Array, k: Array) -> int:
    return SCORES_AT_ONCE // (q.shape[1] * q.shape[2] * k.shape[2])


def _parts(q: Array, k: Array) -> Iterator[tuple[slice, int, int]]:
    """The batch in runs of samples whose scores fit, each with its first row and its count of rows."""
    step, rows = _samples_at_once(q, k), q.shape[1] * q.shape[2]
    for start in range(0, len(q), step):
        yield slice(start, start + step), start * rows, min(step, len(q) - start) * rows


def _new_by_head(like: Array, size: int) -> Array:
    """(B, heads, T, size) as a view of (B, T, heads, size) memory."""
    return new(len(like), like.shape[2], like.shape[1], size).swapaxes(1, 2)


def attention(q: Array, k: Array, v: Array, *settings: Any) -> Array:
    if not suits(q, k, v, settings[0]) or not _samples_at_once(q, k):
        return NotImplemented
    y, logsumexp, fields = _new_by_head(q, v.shape[3]), new(*q.shape[:3]), _describe(q, k, *settings)
    for part, first, rows in _parts(q, k):
        weights = q[part] @ k[part].swapaxes(2, 3)
        SOURCE.launch("attention_weights", each_row(rows, k.shape[2]), weights, logsumexp[part], first, rows, fields)
        y[part] = weights @ v[part]
    return y, logsumexp


def attention_backward(dy: Array, q: Array, k: Array, v: Array, y: Array, logsumexp: Array, *settings: Any) -> Array:
    if not suits(dy, q, k, v, logsumexp, settings[0]) or not _samples_at_once(q, k):
        return NotImplemented
    dq, dk, dv = (_new_by_head(x, x.shape[3]) for x in (q, k, v))
    dy, q, fields = cupy.ascontiguousarray(dy), cupy.ascontiguousarray(q), _describe(q, k, *settings)
    for part, first, rows in _parts(q, k):
        weights, dproducts = q[part] @ k[part].swapaxes(2, 3), dy[part] @ v[part].swapaxes(2, 3)
        grid = each_row(rows, k.shape[2])
        SOURCE.launch("attention_weights_backward", grid, weights, dproducts, logsumexp[part], first, rows, fields)
        dq[part] = dproducts @ k[part]
        dk[part] = dproducts.swapaxes(2, 3) @ q[part]
        dv[part] = weights.swapaxes(2, 3) @ dy[part]
    return dq, dk, dv


KERNELS = {"attention": attention, "attention_backward": attention_backward}
