"""Scaled dot-product attention, a block of queries at a time, so that memory grows with T + S and not with T · S.

Shapes: q (B, heads, T, D), k (B, heads, S, D), v (B, heads, S, Dv), y (B, heads, T, Dv), logsumexp (B, heads, T).
`mask` is None, or floats with four axes that are added to the (B, heads, T, S) scores. With `causal`, query t sees
the keys s ≤ t + S − T: the queries are the last T places of the sequence, as they are behind a key-value cache.
"""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, xp
from minigrad.ops.op import op
from minigrad.ops.random import dropout

SCORES_AT_ONCE = 2**18

Block = tuple[slice, slice, slice]  # which samples, which heads, which queries


@op(returns="y logsumexp", outputs=1)
def attention(
    q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float, dropout_p: float, dropout_key: int
) -> tuple[Array, Array]:
    """y = dropout(softmax(scale · q · kᵀ + mask)) · v, and the logarithm of each softmax's denominator.

    A query that sees no key gets y = 0 and logsumexp = +inf, which makes all its weights 0 on the way back.
    """
    ys, logsumexps = [], []
    for heads, runs in _blocks(q, k):
        for block, start in runs:
            scores = _scores(q, k, mask, causal, scale, block)
            peak = scores.max(-1, keepdims=True)
            blind = peak == -np.inf
            weights = np.exp(scores - np.where(blind, 0, peak))
            total = weights.sum(-1, keepdims=True) + blind
            logsumexps.append(np.where(blind, np.inf, peak + np.log(total)))
            ys.append(_dropout(weights, dropout_p, dropout_key, start) @ v[heads] / total)
    logsumexp = _joined(logsumexps, q, 1)[..., 0] if ys else xp(q).full(q.shape[:3], np.inf, q.dtype)
    return _joined(ys, q, v.shape[3]), logsumexp


attention.flops(lambda y, q, k, *_: 2 * (q.size + y.size) * k.shape[2])


@attention.backward(of="q k v")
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
    dqs, dks, dvs = [], [], []
    for heads, runs in _blocks(q, k):
        dk: Any = 0
        dv: Any = 0
        for block, start in runs:
            weights = np.exp(_scores(q, k, mask, causal, scale, block) - logsumexp[block][..., None])
            # Beside a huge peak, as under a mask of −1e9, logsumexp has rounded log(total) away.
            total = weights.sum(-1, keepdims=True)
            weights = weights / (total + (total == 0))
            dv = dv + _dropout(weights, dropout_p, dropout_key, start).swapaxes(2, 3) @ dy[block]
            dweights = _dropout(dy[block] @ v[heads].swapaxes(2, 3), dropout_p, dropout_key, start)
            # Softmax's gradient subtracts Σ dw · w over the S keys, which equals the shorter Σ dy · y.
            dscores = weights * (dweights - (dy[block] * y[block]).sum(-1, keepdims=True))
            dqs.append(dscores @ k[heads] * scale)
            dk = dk + dscores.swapaxes(2, 3) @ q[block] * scale
        dks.append(dk)
        dvs.append(dv)
    return _joined(dqs, q, q.shape[3]), _joined(dks, k, k.shape[3]), _joined(dvs, v, v.shape[3])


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
    return np.concatenate([merge_heads(dq), merge_heads(dk), merge_heads(dv)], 2)


def _blocks(q: Array, k: Array) -> Iterator[tuple[tuple[slice, slice], list[tuple[Block, int]]]]:
    """Cut the scores into unbroken runs: whole samples, or some queries of one head. Each comes with its offset.

    The runs that read the same keys come together, after the index of those.
    """
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    per_sample = heads * queries * keys
    if per_sample > SCORES_AT_ONCE:
        step = max(SCORES_AT_ONCE // keys, 1)
        for b, h in np.ndindex(batch, heads):
            head, first = (slice(b, b + 1), slice(h, h + 1)), (b * heads + h) * queries
            yield head, [((*head, slice(t, t + step)), (first + t) * keys) for t in range(0, queries, step)]
    elif per_sample > 0:
        step = SCORES_AT_ONCE // per_sample
        for b in range(0, batch, step):
            samples = slice(b, b + step), slice(None)
            yield samples, [((*samples, slice(None)), b * per_sample)]


def _joined(blocks: list[Array], like: Array, size: int) -> Array:
    """The results of the blocks, in their order, as one (B, heads, T, size) array. Zeros if there are no scores."""
    shape = (*like.shape[:3], size)
    if not blocks:
        return xp(like).zeros(shape, like.dtype)
    return np.concatenate([block.reshape(prod(block.shape[:3]), size) for block in blocks]).reshape(shape)


def _scores(q: Array, k: Array, mask: Array | None, causal: bool, scale: float, block: Block) -> Array:
    queries, keys = q.shape[2], k.shape[2]
    scores = (q[block] * scale) @ k[block[:2]].swapaxes(2, 3)
    if mask is not None:
        scores = scores + np.broadcast_to(mask, (*q.shape[:3], keys))[block]
    if causal:
        last_seen = xp(q).arange(keys - queries, keys)[block[2], None]
        scores = np.where(xp(q).arange(keys) > last_seen, -np.inf, scores)
    return scores


def _dropout(weights: Array, p: float, key: int, start: int) -> Array:
    """Dropout as if on all the weights at once. The low half of a key is added to each number's position."""
    return dropout(weights, p, key >> 32 << 32 | (key + start) & 0xFFFFFFFF) if p else weights
