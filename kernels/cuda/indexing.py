"""Writes at an index that may pick an entry twice: CuPy's own calls, mended where they differ from NumPy's."""

from typing import Any

import cupy
import numpy as np

from .launcher import Array

COMBINERS = {"add": "add", "multiply": "multiply", "max": "maximum", "min": "minimum"}


def put(x: Array, values: Array, reduce: str | None, *index: Any) -> Array:
    if reduce is None:
        return _last_write_wins(x, values, index) if _may_repeat(index) else NotImplemented
    if x.dtype.kind == "c" and reduce == "add":
        values = cupy.asarray(values)
        return put(x.real, values.real, reduce, *index) + 1j * put(x.imag, values.imag, reduce, *index)
    # CuPy has no atomics for small types or products, and its atomic maximum of doubles rounds them to floats.
    if reduce == "multiply" or x.dtype.itemsize < 4 or (reduce != "add" and x.dtype.char in "dFD"):
        y = x.get()
        getattr(np, COMBINERS[reduce]).at(y, tuple(map(_on_host, index)), _on_host(values))
        return cupy.asarray(y)
    y = x.copy()
    getattr(cupy, COMBINERS[reduce]).at(y, index, values)
    if reduce == "add" or x.dtype.kind != "f":
        return y
    nans = cupy.isnan(x).astype(np.int32)  # the atomic maximum and minimum pass over NaN
    cupy.maximum.at(nans, index, cupy.isnan(cupy.asarray(values)).astype(np.int32))
    return cupy.where(nans > 0, np.nan, y)


def _last_write_wins(x: Array, values: Array, index: tuple[Any, ...]) -> Array:
    """Of several writes to one entry any may survive on a GPU. So all of them write the value of the last."""
    last = cupy.zeros(x.shape, np.int64)
    picked = last[index]
    cupy.maximum.at(last, index, cupy.arange(picked.size).reshape(picked.shape))
    values = cupy.asarray(values)
    values = cupy.broadcast_to(values, np.broadcast_shapes(values.shape, picked.shape))
    y = x.copy()
    if picked.size:
        y[index] = values.reshape(picked.size)[last[index]]
    return y


def getitem_backward(dy: Array, x_shape: tuple[int, ...], *index: Any) -> Array:
    if dy.dtype.kind != "c" or not _may_repeat(index):
        return NotImplemented
    return put(cupy.zeros(x_shape, dy.dtype), dy, "add", *index)


def add_slices(x_shape: tuple[int, ...], indices: tuple[tuple[Any, ...], ...], *dys: Array) -> Array:
    if dys[0].dtype.kind != "c" or not any(map(_may_repeat, indices)):
        return NotImplemented
    dx = cupy.zeros(x_shape, dys[0].dtype)
    for index, dy in zip(indices, dys, strict=True):
        dx = put(dx, dy, "add", *index)
    return dx


def _may_repeat(index: tuple[Any, ...]) -> bool:
    return any(getattr(item, "ndim", 0) > 0 and item.dtype.kind != "b" for item in index)


def _on_host(value: Any) -> Any:
    return value.get() if isinstance(value, cupy.ndarray) else value


KERNELS = {"put": put, "getitem_backward": getitem_backward, "add_slices": add_slices}
