"""Reading and writing the entries that a NumPy index picks. An index is a tuple, and may pick an entry twice."""

from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, beside, on_gpu, to_numpy, xp
from minigrad.ops.embedding import embedding_backward

Index = tuple[Any, ...]

COMBINERS = {"add": "add", "multiply": "multiply", "max": "maximum", "min": "minimum"}


def gather(x: Array, index: Index) -> Array:
    """y = x[index]"""
    return x[index]


def gather_backward(dy: Array, x_shape: tuple[int, ...], index: Index) -> Array:
    """Each entry gets the gradients of all its copies."""
    picks_twice = [hasattr(item, "ndim") and item.ndim > 0 and item.dtype.kind != "b" for item in index]
    if picks_twice == [True] and len(x_shape) == 2 and dy.size:
        return embedding_backward(dy, index[0].astype(np.int64, copy=False) % x_shape[0], x_shape[0])
    dx = xp(dy).zeros(x_shape, dy.dtype)
    if any(picks_twice):
        xp(dy).add.at(dx, index, dy)
    else:
        dx[index] = dy
    return dx


def along_axis(indices: Array, axis: int) -> Index:
    """The index that takes `indices` on one axis, and on each other axis the position of the entry itself."""
    positions = xp(indices).ix_(*[xp(indices).arange(size) for size in indices.shape])
    return (*positions[:axis], indices, *positions[axis + 1 :])


def scatter(x: Array, values: Array, index: Index, reduce: str | None) -> Array:
    """A copy of x with `values` at `index`: in place of what was there, or combined with it by one of `COMBINERS`."""
    if on_gpu(x) and reduce is not None and (reduce == "multiply" or x.dtype.itemsize < 4):  # CuPy has no such `at`
        index = tuple(to_numpy(item) if on_gpu(item) else item for item in index)
        return beside(scatter(to_numpy(x), to_numpy(values), index, reduce), x)
    y = x.copy()
    if reduce is None:
        y[index] = values
    else:
        getattr(xp(x), COMBINERS[reduce]).at(y, index, values)
    return y


def scatter_backward(
    dy: Array, y: Array, x: Array, values: Array, index: Index, reduce: str | None
) -> tuple[Array, Array]:
    """dx and dvalues, where `values` has the shape of x[index]."""
    library = xp(dy)
    if reduce == "add":
        return dy, dy[index]
    if reduce is None:
        # Of several writes to one entry only one survives. Writing their numbers shows which.
        numbers = library.arange(values.size).reshape(values.shape)
        survivor = scatter(library.full(x.shape, -1), numbers, index, None)
        return dy * (survivor < 0), dy[index] * (survivor[index] == numbers)
    if reduce == "multiply":
        # Each factor gets the product of the others, which is zero if one of them is.
        x_factor, factors = library.where(x == 0, 1, x), library.where(values == 0, 1, values)
        zeros = scatter((x == 0).astype(dy.dtype), (values == 0).astype(dy.dtype), index, "add")
        whole = dy * scatter(x_factor, factors, index, "multiply")
        return whole / x_factor * (zeros == (x == 0)), whole[index] / factors * (zeros[index] == (values == 0))
    x_won, won = (x == y).astype(dy.dtype), (values == y[index]).astype(dy.dtype)
    share = dy / np.maximum(scatter(x_won, won, index, "add"), 1)
    return share * x_won, share[index] * won
