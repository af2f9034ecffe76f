"""Norms and attention in the forms that ONNX gives them."""

from typing import Any

import numpy as np

from minigrad.autodiff import functional as F
from minigrad.onnx.runtime.common import along, library


def lrn(x: Any, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Any:
    """y = x / (bias + α · mean x²)^β, with the mean over `size` neighbouring channels."""
    squares = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    total = sum(squares[:, start : start + x.shape[1]] for start in range(size))
    return x / (bias + alpha / size * total) ** beta


def batch_norm_training(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, epsilon: float, momentum: float
) -> tuple[Any, Any, Any]:
    """BatchNormalization by the batch's own statistics, and the running ones after this batch."""
    axes = (0, *range(2, x.ndim))
    running = [old * momentum + new * (1 - momentum) for old, new in ((mean, x.mean(axes)), (variance, x.var(axes)))]
    return F.batch_norm(x, None, None, weight, bias, epsilon), running[0], running[1]


def attention(q: Any, k: Any, v: Any, mask: Any = None, scale: float | None = None, causal: bool = False) -> Any:
    """softmax(scale · q kᵀ + mask) v over the last two axes. The others broadcast, and heads of q may share one of k.

    As in ONNX, a boolean mask is True where a key may be seen, and with `causal` query t sees keys s ≤ t.
    """
    if q.ndim == 3:
        return attention(q[None], k[None], v[None], mask, scale, causal)[0]
    if mask is not None and mask.dtype == bool:
        mask = np.where(mask, 0, -np.inf).astype(q.dtype)
    if causal and q.shape[2] != k.shape[2]:
        later = library(q).arange(k.shape[2]) > along(library(q).arange(q.shape[2]), 0, 2)
        mask, causal = np.where(later, q.dtype.type(-np.inf), q.dtype.type(0) if mask is None else mask), False
    if 1 < k.shape[1] < q.shape[1]:
        k, v = (np.repeat(part, q.shape[1] // part.shape[1], 1) for part in (k, v))
    heads = np.broadcast_shapes(q.shape[:2], k.shape[:2], v.shape[:2], () if mask is None else mask.shape[:-2])
    q, k, v = (x if x.shape[:2] == heads else np.broadcast_to(x, (*heads, *x.shape[2:])) for x in (q, k, v))
    return F.attention(q, k, v, mask, causal, scale)
