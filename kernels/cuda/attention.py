"""Attention. Results are (B, heads, T, size) views of (B, T, heads, size) memory, so merging the heads is free."""

from typing import Any

from .elementwise import dropout_settings
from .launcher import WARP, Array, Grid, Source, blocks_for, each, new, suits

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
    dq, dk, dv = (_new_by_token(x, x.shape[3]) for x in (q, k, v))
    fields, means, totals = _describe(q, k, v, *settings), new(*q.shape[:3]), new(*q.shape[:3])
    SOURCE.launch("attention_backward_queries", _grid(q), fields, dy, y, logsumexp, dq, means, totals)
    SOURCE.launch("attention_backward_keys", _grid(k), fields, dy, logsumexp, means, totals, dk, dv)
    return dq.swapaxes(1, 2), dk.swapaxes(1, 2), dv.swapaxes(1, 2)


def merge_qkv(dq: Array, dk: Array, dv: Array) -> Array:
    if not suits(dq, dk, dv) or len({(len(x), *x.shape[2:]) for x in (dq, dk, dv)}) > 1:
        return NotImplemented
    merged = new(len(dq), dq.shape[2], (dq.shape[1] + dk.shape[1] + dv.shape[1]) * dq.shape[3])
    SOURCE.launch("merge_qkv", each(merged.size), dq, dk, dv, merged)
    return merged


KERNELS = {kernel.__name__: kernel for kernel in (attention, attention_backward, merge_qkv)}
