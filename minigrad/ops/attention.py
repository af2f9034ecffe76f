"""Scaled dot-product attention, a block of queries at a time, so that memory grows with T + S and not with T · S.

Shapes: q (B, heads, T, D), k (B, heads, S, D), v (B, heads, S, Dv), y (B, heads, T, Dv), logsumexp (B, heads, T).
`mask` is None, or floats with four axes that are added to the (B, heads, T, S) scores. With `causal`, query t sees
the keys s ≤ t + S − T: the queries are the last T places of the sequence, as they are behind a key-value cache.
"""

from collections.abc import Iterator

import numpy as np

from minigrad.backend.arrays import Array, xp
from minigrad.backend.dispatch import op
from minigrad.ops.random import dropout

SCORES_AT_ONCE = 2**18

Block = tuple[slice, slice, slice]  # which samples, which heads, which queries


@op
def attention(
    q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float, dropout_p: float, dropout_key: int
) -> tuple[Array, Array]:
    """y = dropout(softmax(scale · q · kᵀ + mask)) · v, and the logarithm of each softmax's denominator.

    A query that sees no key gets y = 0 and logsumexp = +inf, which makes all its weights 0 on the way back.
    """
    library = xp(q)
    y = _zeros_by_head(q, v.shape[3])
    logsumexp = library.full(q.shape[:3], np.inf, q.dtype)
    for block, start in _blocks(q, k):
        scores = _scores(q, k, mask, causal, scale, block)
        peak = scores.max(-1, keepdims=True)
        blind = peak == -np.inf
        weights = library.exp(scores - library.where(blind, 0, peak))
        total = weights.sum(-1, keepdims=True) + blind
        logsumexp[block] = library.where(blind, np.inf, peak + library.log(total))[..., 0]
        y[block] = _dropout(weights, dropout_p, dropout_key, start) @ v[block[:2]] / total
    return y, logsumexp


@op
def attention_backward(
    dy: Array,
    q: Array,
    k: Array,
    v: Array,
    y: Array,
    logsumexp: Array,
    mask: Array | None,
    causal: bool,
    scale: float,
    dropout_p: float,
    dropout_key: int,
) -> tuple[Array, Array, Array]:
    """The gradients of q, k and v. The weights w = exp(scores − logsumexp) are computed again, not kept.

    dv = dropout(w)ᵀ · dy                   dscores = w · (dw − Σ dy · y)
    dw = dropout(dy · vᵀ)                   dq = scale · dscores · k,  dk = scale · dscoresᵀ · q
    """
    dq, dk, dv = (_zeros_by_head(x, x.shape[3]) for x in (q, k, v))
    for block, start in _blocks(q, k):
        heads = block[:2]
        weights = xp(q).exp(_scores(q, k, mask, causal, scale, block) - logsumexp[block][..., None])
        dv[heads] += _dropout(weights, dropout_p, dropout_key, start).swapaxes(2, 3) @ dy[block]
        dweights = _dropout(dy[block] @ v[heads].swapaxes(2, 3), dropout_p, dropout_key, start)
        # Softmax's gradient subtracts Σ dw · w over the S keys, which equals the shorter Σ dy · y.
        dscores = weights * (dweights - (dy[block] * y[block]).sum(-1, keepdims=True))
        dq[block] = dscores @ k[heads] * scale
        dk[heads] += dscores.swapaxes(2, 3) @ q[block] * scale
    return dq, dk, dv


def split_heads(x: Array, heads: int) -> Array:
    """(B, T, heads · D) seen as (B, heads, T, D), with no copy."""
    batch, length, channels = x.shape
    return x.reshape(batch, length, heads, channels // heads).transpose(0, 2, 1, 3)


def merge_heads(x: Array) -> Array:
    """(B, heads, T, D) as (B, T, heads · D): the inverse of `split_heads`, and so its backward."""
    batch, heads, length, size = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, length, heads * size)


@op
def merge_qkv(dq: Array, dk: Array, dv: Array) -> Array:
    """Three (B, heads, T, D) gradients as the (B, T, 3 · heads · D) gradient of self-attention's one projection."""
    return xp(dq).concatenate([merge_heads(dq), merge_heads(dk), merge_heads(dv)], 2)


def _zeros_by_head(like: Array, size: int) -> Array:
    """(B, heads, T, size) as a view of (B, T, heads, size) memory, in which the heads are already side by side."""
    batch, heads, length, _ = like.shape
    return split_heads(xp(like).zeros((batch, length, heads * size), like.dtype), heads)


def _blocks(q: Array, k: Array) -> Iterator[tuple[Block, int]]:
    """Cut the scores into unbroken runs: whole samples, or some queries of one head. Each comes with its offset."""
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    per_sample = heads * queries * keys
    if per_sample > SCORES_AT_ONCE:
        step = max(SCORES_AT_ONCE // keys, 1)
        for b, h in np.ndindex(batch, heads):
            for t in range(0, queries, step):
                yield (slice(b, b + 1), slice(h, h + 1), slice(t, t + step)), ((b * heads + h) * queries + t) * keys
    elif per_sample > 0:
        step = SCORES_AT_ONCE // per_sample
        for b in range(0, batch, step):
            yield (slice(b, b + step), slice(None), slice(None)), b * per_sample


def _scores(q: Array, k: Array, mask: Array | None, causal: bool, scale: float, block: Block) -> Array:
    library, queries, keys = xp(q), q.shape[2], k.shape[2]
    scores = (q[block] * scale) @ k[block[:2]].swapaxes(2, 3)
    if mask is not None:
        scores += library.broadcast_to(mask, (*q.shape[:3], keys))[block]
    if causal:
        last_seen = library.arange(keys - queries, keys)[block[2], None]
        scores = library.where(library.arange(keys) > last_seen, -np.inf, scores)
    return scores


def _dropout(weights: Array, p: float, key: int, start: int) -> Array:
    """Dropout as if on all the weights at once. The low half of a key is added to each number's position."""
    return dropout(weights, p, key >> 32 << 32 | (key + start) & 0xFFFFFFFF) if p else weights
