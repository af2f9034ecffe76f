"""Attention in which G neighbouring heads of queries share one head of keys and values.

With q (B, kv_heads · G, T, D) and k (B, kv_heads, S, D), each group is handed to `attention` as a sample of G heads,
whose keys are one head seen G times: a view, and no copy. The other arguments and the results are those of `attention`.
"""

from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, ArrayProxy
from minigrad.ops.attention import attention, attention_backward


def grouped_attention(q: Array, k: Array, v: Array, mask: Any, causal: bool, *settings: Any) -> tuple[Array, Array]:
    """y (B, heads, T, Dv) and logsumexp (B, heads, T)."""
    if q.shape[1] == k.shape[1]:
        return attention(q, k, v, mask, causal, *settings)
    if q.shape[2] == 1 and not any(isinstance(x, ArrayProxy) for x in (q, k, v, mask)):
        # One new token sees every key. So a group's heads can be the rows of one product, which reads the keys once.
        rows = (*k.shape[:2], q.shape[1] // k.shape[1])
        mask = mask if mask is None or mask.shape[1] == 1 else mask.reshape(len(mask), *rows[1:], mask.shape[3])
        y, logsumexp = attention(q.reshape(*rows, q.shape[3]), k, v, mask, False, *settings)
    else:
        y, logsumexp = attention(_groups(q, k), _shared(k, q), _shared(v, q), _mask(mask, k), causal, *settings)
    return y.reshape(*q.shape[:3], v.shape[3]), logsumexp.reshape(q.shape[:3])


def grouped_attention_backward(
    dy: Array, q: Array, k: Array, v: Array, y: Array, logsumexp: Array, mask: Any, *settings: Any
) -> tuple[Array, Array, Array]:
    """The gradients of q, k and v. A shared head gets the sum of its group's."""
    if q.shape[1] == k.shape[1]:
        return attention_backward(dy, q, k, v, y, logsumexp, mask, *settings)
    kept = _groups(q, k), _shared(k, q), _shared(v, q), _groups(y, k), _groups(logsumexp, k), _mask(mask, k)
    dq, dk, dv = attention_backward(_groups(dy, k), *kept, *settings)
    return dq.reshape(q.shape), dk.sum(1).reshape(k.shape), dv.sum(1).reshape(v.shape)


def _groups(x: Array, k: Array) -> Array:
    """(B, kv_heads · G, ...) as (B · kv_heads, G, ...)."""
    return x.reshape(len(k) * k.shape[1], x.shape[1] // k.shape[1], *x.shape[2:])


def _shared(x: Array, q: Array) -> Array:
    """(B, kv_heads, S, D) as (B · kv_heads, G, S, D)."""
    alone = _groups(x, x)
    return np.broadcast_to(alone, (len(alone), q.shape[1] // x.shape[1], *x.shape[2:]))


def _mask(mask: Any, k: Array) -> Any:
    if mask is None:
        return None
    return _groups(np.broadcast_to(mask, (len(k), max(mask.shape[1], k.shape[1]), *mask.shape[2:])), k)
