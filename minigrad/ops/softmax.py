"""Scores to probabilities, along one axis."""

from minigrad.backend.arrays import Array, xp
from minigrad.backend.dispatch import op


def _shifted(x: Array, axis: int) -> Array:
    """x less its largest entry: the same probabilities, and no exponent above 0 to overflow."""
    return x - x.max(axis, keepdims=True) if x.size else x


@op
def softmax(x: Array, axis: int) -> Array:
    """y = exp(x) / Σ exp(x)."""
    y = xp(x).exp(_shifted(x, axis))
    y /= y.sum(axis, keepdims=True)
    return y


@op
def softmax_backward(dy: Array, y: Array, axis: int) -> Array:
    """dx = y · (dy − Σ dy · y)."""
    return y * (dy - (dy * y).sum(axis, keepdims=True))


@op
def log_softmax(x: Array, axis: int) -> Array:
    """y = x − log Σ exp(x)."""
    if not x.size:
        return x.copy()
    shifted = _shifted(x, axis)
    return shifted - xp(x).log(xp(x).exp(shifted).sum(axis, keepdims=True))


@op
def log_softmax_backward(dy: Array, y: Array, axis: int) -> Array:
    """dx = dy − exp(y) · Σ dy."""
    return dy - xp(y).exp(y) * dy.sum(axis, keepdims=True)
