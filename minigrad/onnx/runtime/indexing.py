"""Reading and writing by index. An index may count from the end, and one that is out of range is an error."""

from typing import Any, Literal, TypeAlias

import numpy as np

from minigrad.autodiff import functional as F
from minigrad.autodiff.elementwise import array_like
from minigrad.autodiff.graph import value
from minigrad.errors import ShapeError
from minigrad.onnx.runtime.common import Fixed, Number, along, host, indices_along, library, near
from minigrad.ops.indexing import along_axis
from minigrad.ops.indices import check_indices

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]
_REDUCTIONS = {"none": None, "add": "add", "mul": "multiply", "max": "max", "min": "min"}


def from_start(indices: Any, size: int) -> Any:
    """int64 indices, with those that count from the end turned into ones that count from the start."""
    indices = array_like(indices).astype(np.int64, copy=False)
    return np.where((indices < 0) & (indices >= -size), indices + size, indices)


def _checked(indices: Any, size: int) -> Any:
    indices = from_start(indices, size)
    check_indices(value(indices).reshape(-1), size, None)
    return indices


def gather(x: Any, indices: Any, *, axis: int = 0) -> Any:
    """Whole slices of x along an axis."""
    return np.take(x, _checked(indices, x.shape[axis]), axis)


def gather_elements(x: Any, indices: Any, *, axis: int = 0) -> Any:
    """y[i, j] = x[indices[i, j], j] for axis 0, and so on."""
    return F.gather(x, _checked(indices, x.shape[axis]), axis)


def scatter_elements(x: Any, indices: Any, updates: Any, *, axis: int = 0, reduction: Reduction = "none") -> Any:
    """A copy of x after x[indices[i, j], j] = updates[i, j] for axis 0, and so on."""
    return _scatter(x, along_axis(_checked(indices, x.shape[axis]), axis % x.ndim), updates, reduction)


def _scatter(x: Any, index: tuple[Any, ...], updates: Any, reduction: str) -> Any:
    if reduction != "mean":
        return F.put(x, index, updates, _REDUCTIONS[reduction])
    counts = F.put(library(x).ones(x.shape, np.int32), index, 1, "add")  # x's own entry is one of those averaged
    sums = F.put(x.astype(np.float64 if x.dtype.kind == "f" else np.int64), index, updates, "add")
    return (sums / counts if x.dtype.kind == "f" else sums // counts).astype(x.dtype)


def _coordinates(x: Any, indices: Any, batch_dims: int = 0) -> tuple[Any, ...]:
    """A NumPy index, out of an array that lists coordinates on its last axis."""
    parts = [_checked(indices[..., i], x.shape[batch_dims + i]) for i in range(indices.shape[-1])]
    return *(indices_along(parts[0], axis) for axis in range(batch_dims)), *parts


def gather_nd(x: Any, indices: Any, *, batch_dims: int = 0) -> Any:
    """The slices of x at the coordinates on the last axis of `indices`. The first axes of both may go together."""
    return x[_coordinates(x, indices, batch_dims)]


def scatter_nd(x: Any, indices: Any, updates: Any, *, reduction: Reduction = "none") -> Any:
    """A copy of x with `updates` at the coordinates on the last axis of `indices`."""
    return _scatter(x, _coordinates(x, indices), updates, reduction)


def tensor_scatter(
    cache: Any, update: Any, starts: Any = None, *, axis: int = -2, mode: Literal["linear", "circular"] = "linear"
) -> Any:
    """A copy of a key-value cache with `update` written along an axis, from each sample's own start."""
    steps = indices_along(update, axis) + (0 if starts is None else along(starts, 0, update.ndim))
    steps = steps % cache.shape[axis] if mode == "circular" else steps
    return scatter_elements(cache, np.broadcast_to(steps, update.shape), update, axis=axis)


def compress(x: Any, condition: Any, *, axis: int | None = None) -> Any:
    """The slices of x, or without `axis` its entries, where the condition holds."""
    return np.take(x, np.nonzero(condition)[0], axis)


def non_zero(x: Any) -> Any:
    """The coordinates of the entries that are not zero, one row for each axis."""
    return library(x).argwhere(library(x).asarray(value(x))).T.astype(np.int64)


def one_hot(indices: Any, depth: Number, values: Fixed, *, axis: int = -1) -> Any:
    """values[1] at each index along a new axis, and values[0] elsewhere. An index out of range marks nothing."""
    positions = np.expand_dims(from_start(indices, int(depth)), axis)
    return np.where(positions == along(library(values).arange(int(depth)), axis, positions.ndim), values[1], values[0])


def top_k(x: Any, k: Number, *, axis: int = -1, largest: bool = True) -> tuple[Any, Any]:
    """The k largest or smallest entries along an axis in order, and their indices. Of equals, the earlier is first."""
    if not 0 <= k <= x.shape[axis]:
        raise ShapeError(f"TopK cannot take {k} entries from axis {axis} of shape {x.shape}.")
    entries = np.moveaxis(value(x), axis, -1)
    if largest:
        order = x.shape[axis] - 1 - library(x).argsort(entries[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = library(x).argsort(entries, kind="stable")
    order = np.moveaxis(order[..., :k], -1, axis).astype(np.int64)
    return F.gather(x, order, axis), order


def unique(x: Any, *, axis: int | None = None, sorted: bool = True) -> tuple[Any, Any, Any, Any]:
    """The distinct entries or slices, where each first occurs, which each of x's is, and how often each occurs."""
    _, first, inverse, counts = np.unique(host(x), True, True, True, axis)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    found = [near(part, x, np.int64) for part in (first[order], np.argsort(order)[inverse.reshape(-1)], counts[order])]
    return np.take(x, found[0], axis), found[0], found[1], found[2]


def reverse_sequence(x: Any, lengths: Any, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0) -> Any:
    """Each sample's first `lengths` steps in reverse, and the rest as they are."""
    steps, lengths = indices_along(x, time_axis), along(lengths, batch_axis, x.ndim)
    sources = np.where(steps < lengths, lengths - 1 - steps, steps)
    return gather_elements(x, np.broadcast_to(sources, x.shape), axis=time_axis)
