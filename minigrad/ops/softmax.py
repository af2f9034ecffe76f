"""Scores to probabilities along one axis, and the cross-entropy of those with a label."""

import math
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.ops.indices import check_indices
from minigrad.ops.op import op


@op
def softmax(x: Array, axis: int) -> Array:
    """y = exp(x) / Σ exp(x). Subtracting the largest x changes no y, and leaves no exponent above 0 to overflow."""
    if not x.size:
        return x.copy()
    y = np.exp(x - x.max(axis, keepdims=True))
    return y / y.sum(axis, keepdims=True)


@softmax.backward
@op
def softmax_backward(dy: Array, y: Array, axis: int) -> Array:
    """dx = y · (dy − Σ dy · y)."""
    return y * (dy - (dy * y).sum(axis, keepdims=True))


@op
def log_softmax(x: Array, axis: int) -> Array:
    """y = x − log Σ exp(x)."""
    if not x.size:
        return x.copy()
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@log_softmax.backward
@op
def log_softmax_backward(dy: Array, y: Array, axis: int) -> Array:
    """dx = dy − exp(y) · Σ dy."""
    return dy - np.exp(y) * dy.sum(axis, keepdims=True)


@op(returns="losses dlogits")
def softmax_cross_entropy(logits: Array, labels: Array, ignore_index: int, scale: float | Array) -> tuple[Array, Array]:
    """losses = −log softmax(logits)[label],  dlogits = scale · (softmax − one hot).

    With logits (N, C) and labels (N,). A row whose label is `ignore_index` gives zeros.
    """
    kept = labels != ignore_index
    one_hot = labels[:, None] == np.arange(logits.shape[1], like=logits)
    log_probabilities = log_softmax(logits, -1)
    losses = np.where(one_hot, -log_probabilities, 0).sum(1)
    dlogits = (np.exp(log_probabilities) - one_hot) * scale
    return np.where(kept, losses, 0), np.where(kept[:, None], dlogits, 0)


@op(returns="loss dlogits", outputs=1)
def mean_cross_entropy(logits: Array, labels: Array, ignore_index: int) -> tuple[Any, Array]:
    """Check the labels, and give the mean loss of the rows that are not ignored, with its gradient."""
    scale = reciprocal(check_indices(labels, logits.shape[1], ignore_index), logits)
    losses, dlogits = softmax_cross_entropy(logits, labels, ignore_index, scale)
    return losses.sum() * scale, dlogits


mean_cross_entropy.backward(lambda dloss, dlogits: dloss * dlogits)


def reciprocal(denominator: Any, like: Array) -> Any:
    """1 / denominator. A mean of nothing is 0, not NaN, so that a batch of padding alone spoils no run."""
    if isinstance(denominator, int | float | np.generic):
        return 1 / float(denominator) if denominator else 0.0
    return (1 / np.where(denominator == 0, math.inf, denominator)).astype(like.dtype)
