"""Sorting and order statistics. The order has no gradient; the entries that it picks have."""

from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad.autodiff.elementwise import astype, where
from minigrad.autodiff.indexing import take, take_along_axis
from minigrad.autodiff.overrides import OVERRIDES, override
from minigrad.autodiff.recording import Function
from minigrad.autodiff.reductions import axes_of, exact, total
from minigrad.autodiff.routines.arguments import constant, inexact, operands
from minigrad.autodiff.routines.queries import on_values
from minigrad.autodiff.shapes import broadcast_to, moveaxis, reshape
from minigrad.backend.arrays import ArrayProxy, to_numpy, xp
from minigrad.errors import ConfigError, ShapeError, UnsupportedError
from minigrad.ops.decompositions import refuse

_argsort = exact("argsort", lambda x, axis: xp(x).argsort(x, axis, kind="stable"))


@override(np.argsort)
def argsort(a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Any:
    if axis is None or not a.ndim:
        return _argsort(reshape(a, -1), 0)
    return _argsort(a, normalize_axis_index(axis, a.ndim))


@override(np.sort)
def _sort(a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Any:
    return take_along_axis(a, argsort(a, axis), axis)


_partitioned = on_values(np.partition)


@override(np.partition)
def _partition(a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Any:
    """`argpartition` may arrange each side in another way. So the entries are found by their ranks."""
    a, axis = (reshape(a, -1), 0) if axis is None else (a, axis)
    ranks = argsort(argsort(_partitioned(a, kth, axis), axis), axis)
    return take_along_axis(_sort(a, axis), ranks, axis)


_unique = on_values(np.unique)


@override(np.unique)
def _distinct(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    _, first, *others = _unique(ar, True, return_inverse, return_counts, axis)
    results = (take(ar, first, axis), *([first] if return_index else []), *others)
    return results if len(results) > 1 else results[0]


def _sorted_rows(a: Any, axes: tuple[int, ...]) -> Any:
    """These axes merged into the first, and sorted along it. NaN comes last."""
    moved = moveaxis(a, axes, range(len(axes)))
    count = prod(moved.shape[: len(axes)])
    if not count:
        raise ShapeError(f"A median or a quantile needs at least one number, but got shape {a.shape}.")
    return _sort(reshape(moved, (count, *moved.shape[len(axes) :])), 0)


@override(np.median)
def _median(a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False) -> Any:
    axes = axes_of(a, axis)
    ordered = _sorted_rows(inexact(a), axes)
    middle = len(ordered) // 2
    y = ordered[middle] if len(ordered) % 2 else (ordered[middle - 1] + ordered[middle]) / 2
    y = where(np.isnan(ordered[-1]), np.nan, y)
    return np.expand_dims(y, axes) if keepdims else y


# How each method moves the position q · (N − 1) among N sorted numbers.
_POSITIONS: dict[str, Function] = {
    "linear": lambda position: position,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda position: (np.floor(position) + np.ceil(position)) / 2,
}


def _quantiles(whole: int, skip_nan: bool) -> Function:
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        *,
        overwrite_input: bool = False,
        method: Any = "linear",
        keepdims: bool = False,
    ) -> Any:
        is_number = type(q) in (int, float)
        a, q = operands(a, q)
        axes, shares = axes_of(a, axis), reshape(q / whole, -1)
        ordered = _sorted_rows(inexact(a), axes)
        only_picks = method in ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")
        dtype = ordered.dtype if is_number or only_picks else np.result_type(ordered.dtype, shares.dtype)
        shares = refuse(shares, ~((shares >= 0) & (shares <= 1)), f"`q` must be from 0 to {whole}.", ConfigError)
        if method in _POSITIONS:
            last = np.maximum(total(~np.isnan(ordered), 0) - 1, 0) if skip_nan else len(ordered) - 1
            position = _POSITIONS[method](reshape(shares, (-1, *[1] * (ordered.ndim - 1))) * last)
        elif skip_nan or isinstance(q, ArrayProxy):
            raise UnsupportedError(f"With NaN or a Tensor `q`, `method` is one of {', '.join(_POSITIONS)} on the tape.")
        else:
            position = np.quantile(np.arange(float(len(ordered))), to_numpy(shares), method=method)
            position = reshape(constant(position, a, np.float64), (-1, *[1] * (ordered.ndim - 1)))
        y = _between(ordered, broadcast_to(position, (len(shares), *ordered.shape[1:])), dtype)
        y = y if skip_nan else where(np.isnan(ordered[-1]), np.nan, y)
        y = astype(y, a.dtype) if only_picks else y
        kept = tuple(1 if i in axes else size for i, size in enumerate(a.shape))
        return reshape(y, q.shape + (kept if keepdims else ordered.shape[1:]))

    return quantile


def _between(ordered: Any, position: Any, dtype: Any) -> Any:
    """The value at a fractional position along the first axis."""
    low, high = (take_along_axis(ordered, astype(step(position), np.int64), 0) for step in (np.floor, np.ceil))
    share = astype(position - np.floor(position), dtype)
    return low + (where(share == 0, 0, high) - where(share == 0, 0, low)) * share


OVERRIDES.update({np.quantile: _quantiles(1, False), np.percentile: _quantiles(100, False)})
OVERRIDES.update({np.nanquantile: _quantiles(1, True), np.nanpercentile: _quantiles(100, True)})
OVERRIDES[np.nanmedian] = lambda a, axis=None, **settings: OVERRIDES[np.nanquantile](a, 0.5, axis, **settings)
