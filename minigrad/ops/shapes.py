"""Ops that only move numbers about. Each backward moves the gradient back the same way."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from numpy import array, ndarray

from minigrad.backend.arrays import Array, xp
from minigrad.ops.op import op

Shape = tuple[int, ...]


@op
def identity(x: Array) -> Array:
    """y = x, and dx = dy."""
    return x


identity.backward(lambda dy: dy)


@op
def reshape(x: Array, shape: Shape) -> Array:
    """The same numbers in another shape, in row-major order."""
    return x.reshape(shape)


reshape.backward(lambda dy, x_shape: dy.reshape(x_shape))


@op
def transpose(x: Array, axes: Shape) -> Array:
    """Axis i of y is axis axes[i] of x."""
    return x.transpose(axes)


@transpose.backward
def transpose_backward(dy: Array, axes: Shape) -> Array:
    """The inverse permutation."""
    return dy.transpose([axes.index(axis) for axis in range(len(axes))])


@op
def broadcast(x: Array, shape: Shape) -> Array:
    """Copies of x along new leading axes, and along its axes of length 1."""
    return x if x.shape == shape else xp(x).broadcast_to(x, shape)


def broadcasts(small: Shape, large: Shape) -> bool:
    """Whether an array of the one shape can be broadcast to the other."""
    return len(small) <= len(large) and all(n in (1, m) for n, m in zip(small[::-1], large[::-1], strict=False))


@broadcast.backward
def broadcast_backward(dy: Array, x_shape: Shape) -> Array:
    """An entry that was used many times gets the sum of their gradients."""
    new = dy.ndim - len(x_shape)
    copied = tuple(axis for axis in range(dy.ndim) if axis < new or x_shape[axis - new] != dy.shape[axis])
    return dy.sum(copied, keepdims=True).reshape(x_shape) if copied else dy


@op
def concatenate(axis: int, *arrays: Array) -> Array:
    """The arrays end to end. Its backward is `split`."""
    return xp(arrays[0]).concatenate(arrays, axis)


@op
def split(x: Array, sizes: Sequence[int], axis: int) -> tuple[Array, ...]:
    """Pieces of the given lengths. Its backward is `concatenate`."""
    before = (slice(None),) * axis
    return tuple(x[(*before, slice(start, stop))] for start, stop in pairwise(accumulate(sizes, initial=0)))


@op
def stack(axis: int, *arrays: Array) -> Array:
    """Arrays of one shape, side by side along a new axis."""
    if axis == 0 and {type(a) for a in arrays} == {ndarray}:
        return array(arrays)
    return concatenate(axis, *[a.reshape(*a.shape[:axis], 1, *a.shape[axis:]) for a in arrays])


@stack.backward
def stack_backward(dy: Array, y: Array, axis: int, *arrays: Array) -> tuple[Array | None, ...]:
    """Each array gets its slice of dy."""
    if axis == 0 and type(dy) is ndarray:
        return None, *dy
    return None, *(piece.reshape(arrays[0].shape) for piece in split(dy, [1] * len(arrays), axis))


concatenate.backward(lambda dy, y, axis, *arrays: (None, *split(dy, [a.shape[axis] for a in arrays], axis)))
split.backward(lambda dys, axis: concatenate(axis, *dys))
