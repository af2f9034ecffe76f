"""The dense product."""

from math import prod

from minigrad.backend.arrays import Array
from minigrad.backend.dispatch import op


def _rows(x: Array) -> Array:
    """All leading axes as one, so that a batch is a single matrix product."""
    return x.reshape(prod(x.shape[:-1]), x.shape[-1])


@op
def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    """y = x · weightᵀ + bias, with x (..., in), weight (out, in) and y (..., out)."""
    y = _rows(x) @ weight.T
    if bias is not None:
        y += bias
    return y.reshape(*x.shape[:-1], len(weight))


@op
def linear_backward(dy: Array, x: Array, weight: Array, need_dx: bool = True) -> tuple[Array | None, Array, Array]:
    """dx = dy · weight,  dweight = dyᵀ · x,  dbias = Σ dy."""
    dy = _rows(dy)
    dx = (dy @ weight).reshape(x.shape) if need_dx else None
    return dx, dy.T @ _rows(x), dy.sum(0)


@op
def add(a: Array, b: Array) -> Array:
    """a + b, of one shape: where a residual branch joins, and where its gradients meet."""
    return a + b
