"""Sums, products and extremes along axes. `axes` is a tuple; a reduction keeps them, each with length 1."""

from math import prod

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.ops.arithmetic import stop_gradient, where
from minigrad.ops.complex import holomorphic
from minigrad.ops.op import op

Axes = tuple[int, ...]


@op(name="sum")
def total(x: Array, axes: Axes) -> Array:
    """y = Σ x"""
    return x.sum(axes, keepdims=True)


@total.backward
def total_backward(dy: Array, x_shape: Axes) -> Array:
    """Every term gets the gradient of its sum."""
    return np.broadcast_to(dy, x_shape)


@op
def mean(x: Array, axes: Axes) -> Array:
    """y = Σ x / n"""
    return x.mean(axes, keepdims=True)


@mean.backward
def mean_backward(dy: Array, x_shape: Axes, axes: Axes) -> Array:
    """dx = dy / n"""
    return total_backward(dy / max(prod(x_shape[axis] for axis in axes), 1), x_shape)


@op(name="prod")
def product(x: Array, axes: Axes) -> Array:
    """y = Π x"""
    return x.prod(axes, keepdims=True)


@product.backward
@holomorphic
def product_backward(dy: Array, x: Array, axes: Axes) -> Array:
    """dx = dy · the product of the other factors: those before it times those after it. y / x would fail at a zero."""
    last = tuple(range(x.ndim - len(axes), x.ndim))
    moved = np.moveaxis(x, axes, last)
    rows = moved.reshape(*moved.shape[: x.ndim - len(axes)], prod(x.shape[axis] for axis in axes))
    others = _product_before(rows) * _product_before(rows[..., ::-1])[..., ::-1]
    return dy * np.moveaxis(others.reshape(moved.shape), last, axes)


def _product_before(x: Array) -> Array:
    """yᵢ = x₀ · … · xᵢ₋₁, along the last axis."""
    return cumprod(np.concatenate([np.ones_like(x[..., :1]), x[..., :-1]], -1), x.ndim - 1)


@op(name="max")
def largest(x: Array, axes: Axes) -> Array:
    """y = max x"""
    return x.max(axes, keepdims=True)


@op(name="min")
def smallest(x: Array, axes: Axes) -> Array:
    """y = min x"""
    return x.min(axes, keepdims=True)


@largest.backward
@smallest.backward
def extreme_backward(dy: Array, y: Array, x: Array, axes: Axes) -> Array:
    """The entries that equal the largest or the smallest share its gradient equally. A NaN beats all."""
    won = (x == y) | (x != x)
    return where(won, dy / total(won.astype(dy.dtype), axes), 0)


@op
def logsumexp(x: Array, axes: Axes) -> Array:
    """y = log Σ exp x. The largest x is taken out first, so that nothing overflows."""
    peak = largest(x, axes)
    return peak + np.log(total(_relative_exp(x, peak), axes))


@logsumexp.backward
def logsumexp_backward(dy: Array, x: Array, axes: Axes) -> Array:
    """dx = dy · softmax(x). An x of −∞ is left out, even where all are."""
    terms = _relative_exp(x, stop_gradient(largest(x, axes)))
    return where(x == -np.inf, 0, dy * (terms / total(terms, axes)))


def _relative_exp(x: Array, peak: Array) -> Array:
    """exp(x − peak), which is 1 for equal infinities too."""
    infinite = np.isinf(x) & (x == peak)
    return np.exp(where(infinite, 0, x) - where(infinite, 0, peak))


@op
def root(x: Array, p: float) -> Array:
    """y = x^(1/p), the last step of a norm."""
    return x ** (1 / p)


@root.backward
def root_backward(dy: Array, y: Array, x: Array, p: float) -> Array:
    """dx = dy · y¹⁻ᵖ / p. A norm has a corner at zero, and there its gradient counts as zero, not NaN."""
    return where(x == 0, 0, dy * (y + (x == 0)) ** (1 - p) / p)


@op
def cumsum(x: Array, axis: int) -> Array:
    """yᵢ = x₀ + … + xᵢ"""
    return x.cumsum(axis)


@cumsum.backward
def cumsum_backward(dy: Array, axis: int) -> Array:
    """dxᵢ = dyᵢ + dyᵢ₊₁ + …: the running sum from the other end."""
    return np.flip(cumsum(np.flip(dy, axis), axis), axis)


@op
def cumprod(x: Array, axis: int) -> Array:
    """yᵢ = x₀ · … · xᵢ"""
    return x.cumprod(axis)


@cumprod.backward
@holomorphic
def cumprod_backward(dy: Array, x: Array, axis: int) -> Array:
    """dxᵢ = x₀ · … · xᵢ₋₁ · sᵢ, where sᵢ = dyᵢ + xᵢ₊₁ · sᵢ₊₁. With no division it holds at zeros, to every order.

    Each round doubles the number of terms that s holds. `factors` are the products of the next `reach` entries of x.
    """
    s, x = np.moveaxis(dy, axis, -1), np.moveaxis(x, axis, -1)
    factors, reach = x[..., 1:], 1
    while reach < x.shape[-1]:
        s = np.concatenate([s[..., :-reach] + factors * s[..., reach:], s[..., -reach:]], -1)
        factors, reach = factors[..., :-reach] * factors[..., reach:], 2 * reach
    return np.moveaxis(_product_before(x) * s, -1, axis)
