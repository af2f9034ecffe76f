"""Sums, products and extremes along axes. `axes` is a tuple; a reduction keeps them, each with length 1."""

from math import prod

import numpy as np

from minigrad.backend.arrays import Array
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
def product_backward(dy: Array, x: Array, axes: Axes) -> Array:
    """dx = dy · the product of the other factors. That is y / x, except that a factor may be zero."""
    zero = x == 0
    factors = np.where(zero, 1, x)
    no_other_zero = total(zero, axes) == zero
    return dy * no_other_zero * (product(factors, axes) / factors)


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
    won = ((x == y) | (x != x)).astype(dy.dtype)
    return won * (dy / total(won, axes))


@op
def root(x: Array, p: float) -> Array:
    """y = x^(1/p), the last step of a norm."""
    return x ** (1 / p)


@root.backward
def root_backward(dy: Array, y: Array, x: Array, p: float) -> Array:
    """dx = dy · y / (p · x). A norm has a corner at zero, and there its gradient counts as zero, not NaN."""
    return dy * y / (p * (x + (x == 0)))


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
def cumprod_backward(dy: Array, y: Array, x: Array, axis: int) -> Array:
    """dxᵢ = Σ dyⱼ · yⱼ / xᵢ over j ≥ i.

    For the first zero in a row, yⱼ / xᵢ is the running product with a 1 in its place. Entries after it get nothing.
    """
    zero = x == 0
    first_zero = zero & (cumsum(zero, axis) == 1)
    without_it = cumprod(np.where(first_zero, 1, x), axis)
    elsewhere = cumsum_backward(dy * y, axis) / np.where(zero, 1, x)
    return np.where(first_zero, cumsum_backward(dy * without_it, axis), elsewhere)
