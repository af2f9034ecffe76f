"""Weighted means, covariances and counts, and the reductions that pass over NaN."""

from typing import Any

import numpy as np

from minigrad.autodiff.elementwise import astype, where
from minigrad.autodiff.indexing import put
from minigrad.autodiff.overrides import OVERRIDES, override
from minigrad.autodiff.products import matmul
from minigrad.autodiff.recording import Function
from minigrad.autodiff.reductions import axes_of, largest, mean, smallest, total
from minigrad.autodiff.routines.arguments import operands
from minigrad.autodiff.routines.queries import on_values
from minigrad.autodiff.shapes import broadcast_to, concatenate, reshape, transpose
from minigrad.backend.arrays import is_float
from minigrad.errors import ShapeError
from minigrad.ops.complex import conj, is_complex


@override(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    a, weights = operands(a, weights)
    if weights is None:
        y = mean(a, axis, keepdims=keepdims)
        return (y, np.full_like(y, a.size / max(y.size, 1))) if returned else y
    axes = axes_of(a, axis)
    if weights.shape != a.shape:
        if axis is None or weights.shape != tuple(a.shape[i] for i in axes):
            raise ShapeError(f"Weights of shape {weights.shape} fit neither shape {a.shape} nor its axis={axis}.")
        shape = [size if i in axes else 1 for i, size in enumerate(a.shape)]
        weights = reshape(transpose(weights, np.argsort(axes).tolist()), shape)
    products = a * weights
    sums = total(astype(weights, products.dtype), axis, keepdims=keepdims)
    y = total(products, axis, keepdims=keepdims) / sums
    return (y, broadcast_to(sums, y.shape)) if returned else y


@override(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return largest(a, axis, keepdims=keepdims) - smallest(a, axis, keepdims=keepdims)


@override(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    m, y, fweights, aweights = operands(m, y, fweights, aweights)
    if m.ndim > 2 or (y is not None and y.ndim > 2):
        raise ShapeError(f"np.cov and np.corrcoef take vectors and matrices, but got shape {m.shape}.")
    parts = [np.atleast_2d(part if rowvar else part.T) for part in (m, y) if part is not None]
    x = concatenate(parts)
    x = astype(x, np.result_type(x.dtype, np.float64) if dtype is None else dtype)
    ddof = (0 if bias else 1) if ddof is None else ddof
    weights = aweights if fweights is None else fweights if aweights is None else fweights * aweights
    centred = x - _average(x, 1, weights, keepdims=True)
    if weights is None:
        return np.squeeze(matmul(centred, conj(centred).T) / max(x.shape[1] - ddof, 0))
    count = weights.sum() - ddof * (1 if aweights is None else (weights * aweights).sum() / weights.sum())
    return np.squeeze(matmul(centred, conj(centred * weights).T) / np.maximum(count, 0.0))


@override(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = _cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(covariance.diagonal().real)
    correlation = covariance / deviations[:, None] / deviations
    return correlation if is_complex(correlation) else correlation.clip(-1, 1)


_counts = on_values(np.bincount)


@override(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    x, weights = operands(x, weights)
    counts = _counts(x, minlength=minlength)
    if weights is not None and weights.shape != x.shape:
        raise ShapeError(f"np.bincount needs one weight for each of {len(x)} ids, but got shape {weights.shape}.")
    return counts if weights is None else put(np.zeros_like(counts, np.float64), astype(x, np.int64), weights, "add")


def _replacing_nan(function: Any, neutral: float) -> Function:
    return lambda a, *args, **settings: function(where(np.isnan(a), a.dtype.type(neutral), a), *args, **settings)


def _masking_nan(function: Any) -> Function:
    def reduce(a: Any, *args: Any, where: Any = True, **settings: Any) -> Any:
        a, mask = operands(a, where)
        return function(a, *args, where=~np.isnan(a) & mask, **settings)

    return reduce


def _extreme_without_nan(extreme: Function, loser: float) -> Function:
    def find(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, **mask: Any) -> Any:
        if not is_float(a):
            return extreme(a, axis, keepdims=keepdims, initial=initial, **mask)
        missing = np.isnan(a)
        y = extreme(where(missing, loser, a), axis, keepdims=keepdims, initial=initial, **mask)
        return where(missing.all(axis, keepdims=keepdims), np.nan, y) if initial is None else y

    return find


OVERRIDES.update({np.nansum: _replacing_nan(np.sum, 0), np.nancumsum: _replacing_nan(np.cumsum, 0)})
OVERRIDES.update({np.nanprod: _replacing_nan(np.prod, 1), np.nancumprod: _replacing_nan(np.cumprod, 1)})
OVERRIDES.update({np.nanmean: _masking_nan(np.mean), np.nanvar: _masking_nan(np.var), np.nanstd: _masking_nan(np.std)})
OVERRIDES[np.nanmax] = _extreme_without_nan(largest, -np.inf)
OVERRIDES[np.nanmin] = _extreme_without_nan(smallest, np.inf)
OVERRIDES[np.fmax.reduce] = lambda a, axis=0, **settings: np.nanmax(a, axis, **settings)
OVERRIDES[np.fmin.reduce] = lambda a, axis=0, **settings: np.nanmin(a, axis, **settings)
