"""Attention. Results are (B, heads, T, size) views of (B, T, heads, size) memory, so merging the heads is free."""

from typing import Any

from .elementwise import dropout_settings
from .launcher import WARP, Array, Grid, Source, blocks_for, new, suits

SOURCE = Source("attention.cu")

ROWS = 8  # as in attention.cu


def _describe(q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float, p: float, key: int) -> Any:
    """The fields of `struct Attention`."""
    return q, k, v, mask, dropout_settings(p, key), scale, causal


def _grid(x: Array) -> Grid:
    """For `FOR_EACH_PIECE`: a warp for each row of `x`."""
    batch, heads, rows, _ = x.shape
    return Grid((blocks_for(batch * heads * -(-rows // ROWS), 1),), (WARP, ROWS))


def _new_by_token(like: Array, size: int) -> Array:
    return new(len(like), like.shape[2], like.shape[1], size)


def _fit(q: Array, k: Array, v: Array, mask: Array | None) -> bool:
    """Whether the shapes agree, as they must if no read is to stray."""
    scores = (*q.shape[:3], k.shape[2])
    if mask is not None and (mask.ndim != 4 or any(n not in (1, m) for n, m in zip(mask.shape, scores, strict=True))):
        return False
    return suits(q, k, v, mask) and k.shape == (*q.shape[:2], v.shape[2], q.shape[3]) and v.shape[:2] == q.shape[:2]


def attention(q: Array, k: Array, v: Array, *settings: Any) -> Array:
    if not _fit(q, k, v, settings[0]):
        return NotImplemented
    y, logsumexp = _new_by_token(q, v.shape[3]), new(*q.shape[:3])
    SOURCE.launch("attention", _grid(q), _describe(q, k, v, *settings), y, logsumexp)
    return y.swapaxes(1, 2), logsumexp


def attention_backward(dy: Array, q: Array, k: Array, v: Array, y: Array, logsumexp: Array, *settings: Any) -> Array:
    if not suits(dy, y, logsumexp) or not _fit(q, k, v, settings[0]):
        return NotImplemented
    if q.shape == k.shape == v.shape:  # side by side, as self-attention's one projection needs them
        merged, width = _new_by_token(q, 3 * q.shape[3]), q.shape[1] * q.shape[3]
        gradients, starts, gap = _thirds(merged, q), [merged.reshape(-1)[i * width :] for i in range(3)], 2 * width
    else:
        starts, gap = [_new_by_token(x, x.shape[3]) for x in (q, k, v)], 0
        gradients = [x.swapaxes(1, 2) for x in starts]
    fields, means, totals = _describe(q, k, v, *settings), new(*q.shape[:3]), new(*q.shape[:3])
    SOURCE.launch("attention_backward_queries", _grid(q), fields, dy, y, logsumexp, starts[0], gap, means, totals)
    SOURCE.launch("attention_backward_keys", _grid(k), fields, dy, logsumexp, means, totals, *starts[1:], gap)
    return tuple(gradients)


def merge_qkv(dq: Array, dk: Array, dv: Array) -> Array:
    """No launch at all for gradients that `attention_backward` has laid side by side."""
    merged = dq.base
    if merged is None or merged.size != 3 * dq.size or not merged.flags.c_contiguous:
        return NotImplemented
    if list(map(_place, _thirds(merged, dq))) != list(map(_place, (dq, dk, dv))):
        return NotImplemented
    return merged.reshape(len(dq), dq.shape[2], 3 * dq.shape[1] * dq.shape[3])


def _thirds(merged: Array, q: Array) -> list[Array]:
    """(B, T, 3, heads, D) memory as three (B, heads, T, D) views."""
    batch, heads, length, size = q.shape
    return list(merged.reshape(batch, length, 3, heads, size).transpose(2, 0, 3, 1, 4))


def _place(x: Array) -> tuple[Any, ...]:
    return x.data.ptr, x.dtype, x.shape, x.strides


KERNELS = {kernel.__name__: kernel for kernel in (attention, attention_backward, merge_qkv)}
