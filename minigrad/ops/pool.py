"""Pooling of any rank: one number for each window of each channel. `ops.windows` has the geometry."""

from functools import lru_cache
from math import prod

import numpy as np

from minigrad.backend.arrays import Array, beside, xp
from minigrad.ops.op import op
from minigrad.ops.windows import Padding, Sizes, output_size, taps


@op(returns="y winner", outputs=1)
def max_pool(x: Array, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes) -> tuple[Array, Array]:
    """The largest entry of each window, and the winner: its row-major position within the window.

    The first maximum wins, NaN beats every number, and padding never wins.
    """
    library, geometry = xp(x), (x.shape[2:], kernel, stride, padding, dilation)
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    y = library.full((*x.shape[:2], *output_size(*geometry)), lowest, x.dtype)
    winner = library.zeros(y.shape, np.int32)
    # From the last position to the first, so that a tie goes to the earlier one.
    for position, (windows, inputs) in reversed(list(enumerate(taps(*geometry)))):
        wins = (x[inputs] >= y[windows]) | library.isnan(x[inputs])
        y[windows] = library.maximum(x[inputs], y[windows])
        winner[windows] = library.where(wins, position, winner[windows])
    return y, winner


@max_pool.backward
@op
def max_pool_backward(
    dy: Array, winner: Array, x_shape: Sizes, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes
) -> Array:
    """Each window's gradient goes to its winner alone."""
    dx = xp(dy).zeros(x_shape, dy.dtype)
    for position, (windows, inputs) in enumerate(taps(x_shape[2:], kernel, stride, padding, dilation)):
        dx[inputs] += xp(dy).where(winner[windows] == position, dy[windows], 0)
    return dx


@op
def take_winners(x: Array, winner: Array, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes) -> Array:
    """The entry of each window that `winner` names. This and `max_pool_backward` are each other's backward."""
    y = xp(x).zeros(winner.shape, x.dtype)
    for position, (windows, inputs) in enumerate(taps(x.shape[2:], kernel, stride, padding, dilation)):
        y[windows] = xp(x).where(winner[windows] == position, x[inputs], y[windows])
    return y


max_pool_backward.backward(lambda ddx, dx, dy, winner, x_shape, *geometry: take_winners(ddx, winner, *geometry))
take_winners.backward(max_pool_backward)


@op
def sum_pool(x: Array, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes) -> Array:
    """The sum of each window."""
    geometry = (x.shape[2:], kernel, stride, padding, dilation)
    y = xp(x).zeros((*x.shape[:2], *output_size(*geometry)), x.dtype)
    for windows, inputs in taps(*geometry):
        y[windows] += x[inputs]
    return y


@sum_pool.backward
@op
def sum_pool_backward(
    dy: Array, x_shape: Sizes, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes
) -> Array:
    """Each window's gradient goes to all of its entries."""
    dx = xp(dy).zeros(x_shape, dy.dtype)
    for windows, inputs in taps(x_shape[2:], kernel, stride, padding, dilation):
        dx[inputs] += dy[windows]
    return dx


sum_pool_backward.backward(lambda ddx, dx, dy, x_shape, *geometry: sum_pool(ddx, *geometry))


@op
def avg_pool(x: Array, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes, counted: Padding) -> Array:
    """The mean of each window. `counted` is the part of `padding` that counts as zeros; the rest does not count."""
    return _per_entry(
        sum_pool(x, kernel, stride, padding, dilation), x.shape, kernel, stride, padding, dilation, counted
    )


@avg_pool.backward
def avg_pool_backward(
    dy: Array, x_shape: Sizes, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes, counted: Padding
) -> Array:
    """Each window's gradient is shared evenly among its entries."""
    share = _per_entry(dy, x_shape, kernel, stride, padding, dilation, counted)
    return sum_pool_backward(share, x_shape, kernel, stride, padding, dilation)


def _per_entry(
    total: Array, x_shape: Sizes, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes, counted: Padding
) -> Array:
    """`total`, divided by the number of entries that count in each window."""
    if counted == padding:
        return total / prod(kernel)
    return total / beside(_counts(x_shape[2:], kernel, stride, padding, dilation, counted).astype(total.dtype), total)


@lru_cache(maxsize=64)
def _counts(spatial: Sizes, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes, counted: Padding) -> Array:
    ones = np.ones((1, 1, *(size + sum(pair) for size, pair in zip(spatial, counted, strict=True))))
    rest = tuple((pair[0] - part[0], pair[1] - part[1]) for pair, part in zip(padding, counted, strict=True))
    return np.maximum(sum_pool(ones, kernel, stride, rest, dilation), 1)
