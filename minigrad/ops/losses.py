"""Each loss before its reduction, with the gradient of its sum. A loss ends the graph, so one call gives both."""

from typing import Any

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.ops.activations import sigmoid
from minigrad.ops.indices import check_indices
from minigrad.ops.op import op
from minigrad.ops.softmax import log_softmax, mean_cross_entropy, reciprocal, softmax_cross_entropy

LEAST_LOG = -100  # where binary cross-entropy cuts off its logarithms, as PyTorch does
TINY = 1e-12


def negative_log_likelihood(log_probabilities: Array, shares: Array) -> tuple[Array, Array]:
    """losses = −Σ shares · log_probabilities over the last axis. The gradient is −shares."""
    # A class that is ruled out (−inf) and has no share costs nothing, though 0 · inf is NaN.
    wanted = np.where((shares == 0) & ~np.isfinite(log_probabilities), 0, log_probabilities)
    return -(shares * wanted).sum(-1), -shares


def soft_cross_entropy(logits: Array, shares: Array) -> tuple[Array, Array]:
    """losses = −Σ shares · log softmax(logits),  dlogits = softmax · Σ shares − shares, over the last axis."""
    log_probabilities = log_softmax(logits, -1)
    losses, direct = negative_log_likelihood(log_probabilities, shares)
    return losses, np.exp(log_probabilities) * shares.sum(-1, keepdims=True) + direct


def binary_cross_entropy(p: Array, target: Array) -> tuple[Array, Array]:
    """losses = −t · log p − (1 − t) · log(1 − p),  dp = (p − t) / (p · (1 − p))."""
    log_yes = np.where(p == 0, LEAST_LOG, np.log(np.where(p == 0, 1, p)))
    log_no = np.where(p == 1, LEAST_LOG, np.log1p(-np.where(p == 1, 0, p)))
    losses = -target * np.maximum(log_yes, LEAST_LOG) - (1 - target) * log_no
    return losses, (p - target) / np.maximum(p * (1 - p), TINY)


def sigmoid_cross_entropy(logits: Array, yes: Array, no: Array) -> tuple[Array, Array]:
    """losses = yes · softplus(−x) + no · softplus(x),  dx = (yes + no) · sigmoid(x) − yes."""
    rounding = np.log1p(np.exp(-abs(logits)))  # softplus(x) = max(x, 0) + this, which cannot overflow
    losses = yes * np.maximum(-logits, 0) + no * np.maximum(logits, 0) + (yes + no) * rounding
    return losses, (yes + no) * sigmoid(logits) - yes


def kl_divergence(log_q: Array, p: Array, log_p: Array | None) -> tuple[Array, Array]:
    """losses = p · (log p − log q), and 0 where p is 0. The gradient of log q is −p."""
    log_p = np.log(np.where(p == 0, 1, p)) if log_p is None else np.where(p == 0, 0, log_p)
    return p * (log_p - np.where(p == 0, 0, log_q)), -p


def huber(error: Array, delta: float) -> tuple[Array, Array]:
    """losses = e² / 2 within ±δ, and δ · (|e| − δ / 2) beyond. The gradient is e clipped to ±δ."""
    slope = np.clip(error, -delta, delta)
    return slope * (error - slope / 2), slope


def cosine_similarity(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """cos = a · b / (|a| |b|) over the last axis, then its gradients: b / (|a| |b|) − cos · a / |a|², and likewise."""
    a_squared, b_squared = ((x * x).sum(-1, keepdims=True) + TINY for x in (a, b))
    inverse_lengths = a_squared**-0.5 * b_squared**-0.5
    cos = (a * b).sum(-1, keepdims=True) * inverse_lengths
    return cos[..., 0], b * inverse_lengths - cos * a / a_squared, a * inverse_lengths - cos * b / b_squared


def p_norm(x: Array, p: float) -> tuple[Array, Array]:
    """norm = (Σ |x|ᵖ)^(1/p) over the last axis,  dx = sign(x) · (|x| / norm)^(p − 1), for p ≥ 1."""
    norm = (abs(x) ** p).sum(-1, keepdims=True) ** (1 / p)
    return norm[..., 0], np.sign(x) * (abs(x) / np.where(norm == 0, 1, norm)) ** (p - 1)


@op(returns="loss dlogits")
def counted_cross_entropy(logits: Array, labels: Array, ignore_index: int, count: int | Array) -> tuple[Any, Array]:
    """`mean_cross_entropy` of labels that have been checked, of which `count` are not ignored."""
    scale = reciprocal(count, logits)
    losses, dlogits = softmax_cross_entropy(logits, labels, ignore_index, scale)
    return losses.sum() * scale, dlogits


@mean_cross_entropy.kernel("cuda")
def _in_three_launches(logits: Array, labels: Array, ignore_index: int) -> Any:
    return counted_cross_entropy(logits, labels, ignore_index, check_indices(labels, logits.shape[1], ignore_index))
