"""Indexing of every kind on Tensors, and the NumPy functions that are indexing in disguise."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from minigrad.autodiff.elementwise import array_like, astype, where
from minigrad.autodiff.graph import value
from minigrad.autodiff.overrides import OVERRIDES, override
from minigrad.autodiff.shapes import broadcast_to, concatenate, expand_dims, integers, moveaxis, reshape, swapaxes
from minigrad.backend.arrays import beside, to_numpy, xp
from minigrad.errors import ConfigError, UnsupportedError
from minigrad.ops import indexing as ops
from minigrad.ops import pad as pad_ops


def _items(index: Any, x: Any) -> list[Any]:
    """The parts of an index, with lists as arrays on the device of `x`."""
    items = index if isinstance(index, tuple) else (index,)
    return [_indices(item, x) if isinstance(item, (list, tuple, range, np.ndarray)) else item for item in items]


def _indices(indices: Any, x: Any) -> Any:
    indices = array_like(indices, x)
    if not isinstance(indices, np.ndarray):
        return indices
    return beside(indices if indices.size or indices.dtype == bool else indices.astype(np.int64), value(x))


@override(operator.getitem)
def getitem(x: Any, index: Any) -> Any:
    return ops.getitem(x, index) if type(index) is int else ops.getitem(x, *_items(index, x))


def put(x: Any, index: Any, values: Any, reduce: str | None = None) -> Any:
    """A copy of `x` after `x[index] = values`, for any NumPy index: `put(x, np.s_[:, 0], 1.0)`.

    With `reduce` ("add", "multiply", "max" or "min"), each value is combined with what is there, repeats included.
    """
    if reduce is not None and reduce not in ops.COMBINERS:
        raise ConfigError(f"`reduce` is None or one of {', '.join(ops.COMBINERS)}, not {reduce!r}.")
    x = array_like(x, values)
    items = _items(index, x)
    if len(items) == 1 and x.ndim and getattr(getattr(items[0], "dtype", None), "kind", "") == "i":
        shape = items[0].shape + x.shape[1:]
    else:
        shape = value(x)[tuple(map(value, items))].shape
    return ops.put(x, broadcast_to(astype(array_like(values, x), x.dtype), shape), reduce, *items)


def gather(x: Any, indices: Any, axis: int = 0) -> Any:
    """y[i, j] = x[indices[i, j], j] for axis 0, and so on. `indices` may be shorter than `x` on any axis."""
    x = array_like(x, indices)
    return ops.gather(x, _indices(indices, x), normalize_axis_index(axis, x.ndim))


def scatter(x: Any, indices: Any, values: Any, axis: int = 0, reduce: str | None = None) -> Any:
    """The reverse of `gather`: a copy of `x` after x[indices[i, j], j] = values[i, j]. See `put` for `reduce`."""
    x = array_like(x, values)
    indices, axis = _indices(indices, x), normalize_axis_index(axis, x.ndim)
    index = ops.along_axis(value(indices), axis)
    return put(x, (*index[:axis], indices, *index[axis + 1 :]), values, reduce)


@override(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    a = array_like(a, indices)
    a, axis = (reshape(a, -1), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    indices = _indices(indices, a)
    if mode != "raise":
        indices = indices % a.shape[axis] if mode == "wrap" else indices.clip(0, a.shape[axis] - 1)
    return ops.getitem(a, *[slice(None)] * axis, astype(indices, np.int64) if indices.dtype == bool else indices)


@override(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    if axis is None:
        return gather(reshape(arr, -1), indices)
    axis = normalize_axis_index(axis, arr.ndim)
    others = np.broadcast_shapes(*((*a.shape[:axis], 1, *a.shape[axis + 1 :]) for a in (arr, indices)))
    arr, indices = (broadcast_to(a, (*others[:axis], a.shape[axis], *others[axis + 1 :])) for a in (arr, indices))
    return gather(arr, indices, axis)


@override(np.compress)
def _compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    return take(a, np.nonzero(condition)[0], axis)


@override(np.delete)
def _delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    return take(arr, np.delete(np.arange(arr.size if axis is None else arr.shape[axis]), obj), axis)


@override(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    a, axis = (reshape(a, -1), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    if np.ndim(repeats):
        return take(a, np.arange(a.shape[axis]).repeat(to_numpy(repeats)), axis)
    before, size, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    copies = broadcast_to(expand_dims(a, axis + 1), (*before, size, repeats, *after))
    return reshape(copies, (*before, size * repeats, *after))


@override(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return ops.getitem(m, *[slice(None, None, -1 if i in axes else None) for i in range(m.ndim)])


OVERRIDES.update({np.flipud: lambda m: _flip(m, 0), np.fliplr: lambda m: _flip(m, 1)})


@override(np.rot90)
def _rot90(m: Any, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Any:
    for _ in range(k % 4):
        m = swapaxes(_flip(m, axes[1]), *axes)
    return m


@override(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise UnsupportedError(f"numpy.pad has no derivative on the tape for mode={mode!r}.")
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis_index(axis, array.ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(array.ndim)]
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    if (widths < 0).any():
        raise ConfigError(f"numpy.pad cannot pad by a negative width: {pad_width!r}.")
    if mode == "constant" and np.isscalar(constant_values):
        return pad_ops.pad(array, tuple(map(integers, widths)), mode, constant_values)
    fills = broadcast_to(astype(array_like(constant_values, array), array.dtype), (array.ndim, 2))
    for axis, width in enumerate(map(integers, widths)):
        if any(width) and mode == "constant":
            shapes = [(*array.shape[:axis], size, *array.shape[axis + 1 :]) for size in width]
            before, after = (broadcast_to(fills[axis, side : side + 1], shapes[side]) for side in (0, 1))
            array = concatenate([before, array, after], axis)
        elif any(width):
            padded: Any = np.pad
            array = take(array, padded(np.arange(array.shape[axis]), width, mode), axis)
    return array


@override(np.lib.stride_tricks.sliding_window_view)
def _sliding_windows(x: Any, window_shape: Any, axis: Any = None) -> Any:
    axes = range(x.ndim) if axis is None else [normalize_axis_index(i, x.ndim) for i in integers(axis)]
    for along, size in zip(axes, integers(window_shape), strict=True):
        windows = np.lib.stride_tricks.sliding_window_view(np.arange(x.shape[along]), size)
        x = moveaxis(take(x, windows, along), along + 1, -1)
    return x


@override(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    rows, columns = a.shape[-2:]
    first = offset if offset >= 0 else -offset * columns
    length = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    return reshape(a, (*a.shape[:-2], rows * columns))[..., first : first + length * (columns + 1) : columns + 1]


@override(np.trace)
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return diagonal(a, offset, axis1, axis2).sum(-1)


@override(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    if v.ndim == 2:
        return diagonal(v, k)
    return where(xp(value(v)).eye(len(v) + abs(k), k=k, dtype=bool), pad(v, (max(k, 0), max(-k, 0))), 0)


@override(np.tril)
def _tril(m: Any, k: int = 0) -> Any:
    return where(xp(value(m)).tri(*m.shape[-2:], k=k, dtype=bool), m, m.dtype.type(0))


@override(np.triu)
def _triu(m: Any, k: int = 0) -> Any:
    return where(xp(value(m)).tri(*m.shape[-2:], k=k - 1, dtype=bool), m.dtype.type(0), m)
