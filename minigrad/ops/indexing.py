"""Reading and writing the entries that a NumPy index picks. An index is a tuple, and may pick an entry twice."""

from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, xp
from minigrad.ops.complex import holomorphic
from minigrad.ops.embedding import embedding_backward
from minigrad.ops.op import op

Index = tuple[Any, ...]

COMBINERS = {"add": "add", "multiply": "multiply", "max": "maximum", "min": "minimum"}


@op
def getitem(x: Array, *index: Any) -> Array:
    """y = x[index]"""
    if len(index) == 1 and type(x) is type(index[0]) is np.ndarray and index[0].dtype.kind == "i" and x.ndim > 1:
        return x.take(index[0], 0)  # the same rows, in less time
    return x[index]


@op
def getitem_backward(dy: Array, x_shape: tuple[int, ...], *index: Any) -> Array:
    """Each entry gets the gradients of all its copies."""
    if len(index) == 1 and type(index[0]) in (int, slice) and type(dy) is np.ndarray:
        dx = np.zeros(x_shape, dy.dtype)
        dx[index] = dy
        return dx
    picks_twice = [hasattr(item, "ndim") and item.ndim > 0 and item.dtype.kind != "b" for item in index]
    if picks_twice == [True] and len(x_shape) > 1 and dy.size:
        rows = index[0].astype(np.int64, copy=False) % x_shape[0]
        return embedding_backward(dy.reshape(*rows.shape, -1), rows, x_shape[0]).reshape(x_shape)
    dx = xp(dy).zeros(x_shape, dy.dtype)
    if any(picks_twice):
        xp(dy).add.at(dx, index, dy)
    else:
        dx[index] = dy
    return dx


getitem.backward(lambda dy, y, x, *index: getitem_backward(dy, x.shape, *index))
getitem_backward.backward(lambda ddx, dx, dy, x_shape, *index: getitem(ddx, *index))


@op
def add_slices(x_shape: tuple[int, ...], indices: tuple[Index, ...], *dys: Array) -> Array:
    """The sum of `getitem_backward` over several reads of one array, with one array of zeros for them all."""
    dx = xp(dys[0]).zeros(x_shape, dys[0].dtype)
    for index, dy in zip(indices, dys, strict=True):
        if any(getattr(item, "ndim", 0) > 0 and item.dtype.kind != "b" for item in index):
            xp(dy).add.at(dx, index, dy)
        else:
            dx[index] += dy
    return dx


add_slices.backward(lambda ddx, dx, x_shape, indices, *dys: (None, None, *[getitem(ddx, *index) for index in indices]))


@op
def gather(x: Array, indices: Array, axis: int) -> Array:
    """y[i, j] = x[indices[i, j], j] for axis 0, and so on."""
    return x[along_axis(indices, axis)]


gather.backward(lambda dy, x_shape, indices, axis: getitem_backward(dy, x_shape, *along_axis(indices, axis)))


def along_axis(indices: Array, axis: int) -> Index:
    """The index that takes `indices` on one axis, and on each other axis the position of the entry itself."""
    positions = np.ix_(*[xp(indices).arange(size) for size in indices.shape])
    return (*positions[:axis], indices, *positions[axis + 1 :])


@op
def put(x: Array, values: Array, reduce: str | None, *index: Any) -> Array:
    """A copy of x with `values` at `index`: in place of what was there, or combined with it by one of `COMBINERS`."""
    if reduce == "add" and _picks_rows(x, values, index):
        return x + getitem_backward(values, x.shape, *index)  # which has a kernel
    y = x.copy()
    if reduce is None:
        y[index] = values
    else:
        getattr(xp(x), COMBINERS[reduce]).at(y, index, values)
    return y


def _picks_rows(x: Array, values: Array, index: Index) -> bool:
    """Whether `index` is one array of row numbers, all in range, and `values` has a row for each."""
    rows = index[0] if len(index) == 1 else None
    if not (type(rows) is type(values) is type(x) is np.ndarray and rows.dtype.kind == "i" and rows.ndim and rows.size):
        return False
    fits = x.ndim > 1 and values.dtype == x.dtype and values.shape == rows.shape + x.shape[1:]
    return fits and -len(x) <= rows.min() and rows.max() < len(x)


@put.backward
@holomorphic
def put_backward(dy: Array, y: Array, x: Array, values: Array, reduce: str | None, *index: Any) -> tuple[Array, Array]:
    """dx and dvalues, where `values` has the shape of x[index]."""
    if reduce == "add":
        return dy, getitem(dy, *index)
    if reduce is None:
        # Of several writes to one entry only one survives. Writing their numbers shows which.
        numbers = xp(dy).arange(values.size).reshape(values.shape)
        survivor = put(xp(dy).full(x.shape, -1), numbers, None, *index)
        return dy * (survivor < 0), getitem(dy, *index) * (getitem(survivor, *index) == numbers)
    if reduce == "multiply":
        entries = getitem(xp(dy).arange(x.size).reshape(x.shape), *index).ravel()
        others = _other_factors(values.ravel(), entries).reshape(values.shape)
        return put(dy, values, "multiply", *index), getitem(dy * x, *index) * others
    x_won, won = (x == y).astype(dy.dtype), (values == getitem(y, *index)).astype(dy.dtype)
    share = dy / np.maximum(put(x_won, won, "add", *index), 1)
    return share * x_won, getitem(share, *index) * won


def _other_factors(values: Array, groups: Array) -> Array:
    """For each value, the product of the others of its group: those before it times those after it, once sorted."""
    order = np.argsort(groups)
    values, groups = getitem(values, order), getitem(groups, order)
    others = _product_before(values, groups) * _product_before(values[::-1], groups[::-1])[::-1]
    return getitem(others, np.argsort(order))


def _product_before(values: Array, groups: Array) -> Array:
    """A running product that starts again with each group. Each round doubles the number of factors that it covers."""
    y, reach = np.concatenate([np.ones_like(values[:1]), np.where(groups[1:] == groups[:-1], values[:-1], 1)]), 1
    while reach < len(y):
        y = np.concatenate([y[:reach], y[reach:] * np.where(groups[reach:] == groups[:-reach], y[:-reach], 1)])
        reach *= 2
    return y
