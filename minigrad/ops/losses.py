"""Each loss before its reduction, with the gradient of its sum. A loss ends the graph, so one call gives both."""

import math
from typing import Any

from minigrad.backend.arrays import Array, on_gpu, xp
from minigrad.backend.dispatch import op
from minigrad.ops.activations import sigmoid
from minigrad.ops.softmax import log_softmax

LEAST_LOG = -100  # where binary cross-entropy cuts off its logarithms, as PyTorch does
TINY = 1e-12


def reciprocal(denominator: Any, like: Array) -> Any:
    """1 / denominator. A mean of nothing is 0, not NaN, so that a batch of padding alone spoils no run."""
    if on_gpu(denominator):
        return (1 / xp(like).where(denominator == 0, math.inf, denominator)).astype(like.dtype)
    return 1 / float(denominator) if denominator else 0.0


@op
def softmax_cross_entropy(logits: Array, labels: Array, ignore_index: int, scale: float | Array) -> tuple[Array, Array]:
    """losses = −log softmax(logits)[label],  dlogits = scale · (softmax − one hot).

    With logits (N, C) and labels (N,). A row whose label is `ignore_index` gives zeros.
    """
    library = xp(logits)
    kept = labels != ignore_index
    at_label = library.arange(len(labels)), labels * kept
    log_probabilities = log_softmax(logits, -1)
    dlogits = library.exp(log_probabilities)
    dlogits[at_label] -= 1
    dlogits *= scale
    return library.where(kept, -log_probabilities[at_label], 0), library.where(kept[:, None], dlogits, 0)


def negative_log_likelihood(log_probabilities: Array, shares: Array) -> tuple[Array, Array]:
    """losses = −Σ shares · log_probabilities over the last axis. The gradient is −shares."""
    # A class that is ruled out (−inf) and has no share costs nothing, though 0 · inf is NaN.
    wanted = xp(shares).where(shares == 0, 0, log_probabilities)
    return -(shares * wanted).sum(-1), -shares


def soft_cross_entropy(logits: Array, shares: Array) -> tuple[Array, Array]:
    """losses = −Σ shares · log softmax(logits),  dlogits = softmax · Σ shares − shares, over the last axis."""
    log_probabilities = log_softmax(logits, -1)
    losses, direct = negative_log_likelihood(log_probabilities, shares)
    return losses, xp(logits).exp(log_probabilities) * shares.sum(-1, keepdims=True) + direct


def binary_cross_entropy(p: Array, target: Array) -> tuple[Array, Array]:
    """losses = −t · log p − (1 − t) · log(1 − p),  dp = (p − t) / (p · (1 − p))."""
    library = xp(p)
    log_yes = library.where(p == 0, LEAST_LOG, library.log(library.where(p == 0, 1, p)))
    log_no = library.where(p == 1, LEAST_LOG, library.log1p(-library.where(p == 1, 0, p)))
    losses = -target * library.maximum(log_yes, LEAST_LOG) - (1 - target) * log_no
    return losses, (p - target) / library.maximum(p * (1 - p), TINY)


def sigmoid_cross_entropy(logits: Array, yes: Array, no: Array) -> tuple[Array, Array]:
    """losses = yes · softplus(−x) + no · softplus(x),  dx = (yes + no) · sigmoid(x) − yes."""
    library = xp(logits)
    rounding = library.log1p(library.exp(-abs(logits)))  # softplus(x) = max(x, 0) + this, which cannot overflow
    losses = yes * library.maximum(-logits, 0) + no * library.maximum(logits, 0) + (yes + no) * rounding
    return losses, (yes + no) * sigmoid(logits) - yes


def kl_divergence(log_q: Array, p: Array, log_p: Array | None) -> tuple[Array, Array]:
    """losses = p · (log p − log q), and 0 where p is 0. The gradient of log q is −p."""
    library = xp(p)
    log_p = library.log(library.where(p == 0, 1, p)) if log_p is None else library.where(p == 0, 0, log_p)
    return p * (log_p - library.where(p == 0, 0, log_q)), -p


def huber(error: Array, delta: float) -> tuple[Array, Array]:
    """losses = e² / 2 within ±δ, and δ · (|e| − δ / 2) beyond. The gradient is e clipped to ±δ."""
    slope = xp(error).clip(error, -delta, delta)
    return slope * (error - slope / 2), slope


def cosine_similarity(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """cos = a · b / (|a| |b|) over the last axis, then its gradients: b / (|a| |b|) − cos · a / |a|², and likewise."""
    a_squared, b_squared = ((x * x).sum(-1, keepdims=True) + TINY for x in (a, b))
    inverse_lengths = a_squared**-0.5 * b_squared**-0.5
    cos = (a * b).sum(-1, keepdims=True) * inverse_lengths
    return cos[..., 0], b * inverse_lengths - cos * a / a_squared, a * inverse_lengths - cos * b / b_squared


def p_norm(x: Array, p: float) -> tuple[Array, Array]:
    """norm = (Σ |x|ᵖ)^(1/p) over the last axis,  dx = sign(x) · (|x| / norm)^(p − 1), for p ≥ 1."""
    library = xp(x)
    norm = (abs(x) ** p).sum(-1, keepdims=True) ** (1 / p)
    return norm[..., 0], library.sign(x) * (abs(x) / library.where(norm == 0, 1, norm)) ** (p - 1)
