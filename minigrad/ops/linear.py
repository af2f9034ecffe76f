"""The dense product. All leading axes count as rows, so that a batch is a single matrix product."""

from math import prod
from typing import Any

from minigrad.backend.arrays import Array
from minigrad.ops.op import op


@op
def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    """y = x · weightᵀ + bias, with x (..., in), weight (out, in) and y (..., out)."""
    y = x.reshape(prod(x.shape[:-1]), x.shape[-1]) @ weight.T
    if bias is not None:
        y += bias
    return y.reshape(*x.shape[:-1], len(weight))


@op
def linear_backward(dy: Array, x: Array, weight: Array, need_dx: bool = True) -> tuple[Array | None, Array, Array]:
    """dx = dy · weight,  dweight = dyᵀ · x,  dbias = Σ dy."""
    rows = prod(x.shape[:-1])
    dy = dy.reshape(rows, len(weight))
    dx = (dy @ weight).reshape(x.shape) if need_dx else None
    return dx, dy.T @ x.reshape(rows, x.shape[-1]), dy.sum(0)


@linear.backward
def _(dy: Array, x: Array, weight: Array, need_dx: bool, need_dweight: bool, need_dbias: bool) -> Any:
    return linear_backward(dy, x, weight, need_dx) if need_dweight or need_dbias else linear(dy, weight.T, None)


linear.flops(lambda y, x, *_: 2 * y.size * x.shape[-1])


@op
def add(a: Array, b: Array) -> Array:
    """a + b, of one shape: where a residual branch joins, and where its gradients meet."""
    return a + b


add.backward(lambda dy: (dy, dy))
