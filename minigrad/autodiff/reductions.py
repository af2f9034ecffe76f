"""NumPy's reductions, running totals and orderings on Tensors."""

from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from minigrad.autodiff.elementwise import array_like, astype, floats, stop_gradient, where
from minigrad.autodiff.graph import value
from minigrad.autodiff.indexing import getitem, take_along_axis
from minigrad.autodiff.overrides import OVERRIDES, override
from minigrad.autodiff.recording import Function
from minigrad.autodiff.shapes import broadcast_to, concatenate, reshape
from minigrad.backend.arrays import xp
from minigrad.core.trees import map_leaves
from minigrad.errors import UnsupportedError
from minigrad.ops import reductions as ops
from minigrad.ops.op import Op


def axes_of(a: Any, axis: Any) -> tuple[int, ...]:
    """NumPy's `axis` argument as a tuple of axes counted from 0."""
    return tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)


def _dropped(y: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    return y if keepdims else reshape(y, tuple(size for axis, size in enumerate(y.shape) if axis not in axes))


def _exact(name: str, function: Function) -> Op:
    """An op whose answer is truths or positions, which have no gradient."""
    return Op(function, name, differentiable=False)


def _reduction(kept: Function, ufunc: Any, *functions: Any) -> Function:
    """Give a reduction that keeps its axes NumPy's signature, and put it in place of `functions` and `ufunc.reduce`."""

    @override(*functions)
    def reduce(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None) -> Any:
        axes = axes_of(a, axis)
        a = a if dtype is None else astype(a, dtype)
        if initial is not None and a.size == 0:
            return np.full_like(_dropped(value(a).sum(axes, keepdims=True), axes, keepdims), initial, a.dtype)
        y = _dropped(kept(a, axes), axes, keepdims)
        y = y if initial is None else ufunc(y, initial)
        return y if dtype is None else astype(y, dtype)

    if ufunc is not None:
        OVERRIDES[ufunc.reduce] = lambda a, axis=0, **settings: reduce(a, axis, **settings)
    return reduce


total = _reduction(ops.total, np.add, np.sum)
mean = _reduction(ops.mean, None, np.mean)
largest = _reduction(ops.largest, np.maximum, np.max, np.amax)
smallest = _reduction(ops.smallest, np.minimum, np.min, np.amin)
_reduction(ops.product, np.multiply, np.prod)
_reduction(_exact("all", lambda x, axes: x.all(axes, keepdims=True)), np.logical_and, np.all)
_reduction(_exact("any", lambda x, axes: x.any(axes, keepdims=True)), np.logical_or, np.any)

_argsort = _exact("argsort", lambda x, axis: xp(x).argsort(x, axis, kind="stable"))
_nonzero = _exact("nonzero", lambda x: x.nonzero())


def _running(along: Function, ufunc: Any, function: Any) -> None:
    @override(function)
    def accumulate(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
        a = a if dtype is None else astype(a, dtype)
        y = along(reshape(a, -1), 0) if axis is None else along(a, normalize_axis_index(axis, a.ndim))
        return y if dtype is None else astype(y, dtype)

    OVERRIDES[ufunc.accumulate] = lambda a, axis=0, dtype=None: accumulate(a, axis, dtype)


_running(ops.cumsum, np.add, np.cumsum)
_running(ops.cumprod, np.multiply, np.cumprod)


def _position(name: str) -> Function:
    along = _exact(name, lambda x, axis: getattr(x, name)(axis, keepdims=True))

    def find(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
        if axis is None:
            return reshape(along(reshape(a, -1), 0), (1,) * a.ndim if keepdims else ())
        axis = normalize_axis_index(axis, a.ndim)
        return _dropped(along(a, axis), (axis,), keepdims)

    return find


OVERRIDES.update({np.argmax: _position("argmax"), np.argmin: _position("argmin"), np.nonzero: _nonzero})


def squared(x: Any) -> Any:
    """|x|², without the corner that `abs` has at zero."""
    return np.square(x.real) + np.square(x.imag) if x.dtype.kind == "c" else np.square(x)


@override(np.var)
def _var(a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    a = a if dtype is None else astype(a, dtype)
    count = prod(a.shape[i] for i in axes_of(a, axis))
    return total(squared(a - mean(a, axis, keepdims=True)), axis, keepdims=keepdims) / (count - ddof)


@override(np.std)
def _std(a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return ops.root(_var(a, axis, dtype, ddof=ddof, keepdims=keepdims), 2)


@override(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    if np.shape(weights) != a.shape:
        along = normalize_axis_index(axis, a.ndim)
        weights = np.broadcast_to(np.reshape(weights, [-1 if i == along else 1 for i in range(a.ndim)]), a.shape)
    return total(a * weights, axis, keepdims=keepdims) / np.sum(weights, axis, keepdims=keepdims)


@override(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return largest(a, axis, keepdims=keepdims) - smallest(a, axis, keepdims=keepdims)


@override(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return total(a != 0, axis, keepdims=keepdims)


@override(np.nansum)
def _nansum(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return total(where(np.isnan(a), 0, a), axis, keepdims=keepdims)


@override(np.nanmean)
def _nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _nansum(a, axis, keepdims=keepdims) / total(~np.isnan(a), axis, a.dtype, keepdims=keepdims)


def _passing_over_nan(extreme: Function, loser: float) -> Function:
    def find(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        missing = np.isnan(a)
        y = extreme(where(missing, loser, a), axis, keepdims=keepdims)
        return where(missing.all(axis, keepdims=keepdims), np.nan, y)

    return find


OVERRIDES.update({np.nanmax: _passing_over_nan(largest, -np.inf), np.nanmin: _passing_over_nan(smallest, np.inf)})
OVERRIDES[np.logaddexp.reduce] = lambda a, axis=0, keepdims=False: logsumexp(a, axis, keepdims)


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """log Σ exp x, which does not overflow."""
    x = floats(x)
    peak = stop_gradient(largest(x, axis, keepdims=True, initial=None if x.size else -np.inf))
    peak = where(np.isfinite(peak), peak, 0)
    sums = total(np.exp(x - peak), axis, keepdims=True)
    return _dropped(where(sums == 0, -np.inf, np.log(where(sums == 0, 1, sums)) + peak), axes_of(x, axis), keepdims)


@override(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = axes_of(x, axis)
    if ord is None or (ord == "fro" and len(axes) == 2):
        return _vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2 or ord not in (1, -1, np.inf, -np.inf):
        raise UnsupportedError(
            f"numpy.linalg.norm has no derivative on the tape for ord={ord!r} over {len(axes)} axes."
        )
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    extreme = largest if ord > 0 else smallest
    return _dropped(extreme(total(abs(x), summed, keepdims=True), compared, keepdims=True), axes, keepdims)


@override(np.linalg.vector_norm)
def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Any:
    if abs(ord) == np.inf:
        return (largest if ord > 0 else smallest)(abs(x), axis, keepdims=keepdims)
    if ord in (0, 1):
        return total(abs(x) if ord else abs(np.sign(abs(x))), axis, keepdims=keepdims)
    return ops.root(total(squared(x) if ord == 2 else abs(x) ** ord, axis, keepdims=keepdims), ord)


@override(np.argsort)
def argsort(a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Any:
    return _argsort(reshape(a, -1), 0) if axis is None else _argsort(a, normalize_axis_index(axis, a.ndim))


@override(np.sort)
def _sort(a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Any:
    return take_along_axis(a, argsort(a, axis), axis)


@override(np.median)
def _median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    axes = axes_of(a, axis)
    moved = np.moveaxis(a, axes, range(len(axes)))
    ordered = _sort(reshape(moved, (prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :])), 0)
    y = (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
    y = where(np.isnan(ordered[-1]), np.nan, y)  # NaN sorts last
    return np.expand_dims(y, axes) if keepdims else y


@override(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    axis = normalize_axis_index(axis, a.ndim)
    before, edge = (slice(None),) * axis, (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    parts = [array_like(part, a) for part in (prepend, a, append) if part is not None]
    if n and len(parts) > 1:
        a = concatenate([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        a = getitem(a, (*before, slice(1, None))) - getitem(a, (*before, slice(-1)))
    return a


def _on_values(function: Any) -> Function:
    """For a question whose answer has no gradient."""
    ask = _exact(function.__name__, lambda settings, *args: function(*args, **settings))
    return lambda *args, **settings: ask(map_leaves(value, settings), *args)


for _function in (np.isclose, np.allclose, np.array_equal, np.isin, np.searchsorted, np.digitize, np.argwhere):
    OVERRIDES[_function] = _on_values(_function)
OVERRIDES.update({np.flatnonzero: lambda a: _nonzero(reshape(a, -1))[0], np.argpartition: _on_values(np.argpartition)})
OVERRIDES.update({np.isposinf: lambda x: x == np.inf, np.isneginf: lambda x: x == -np.inf})
OVERRIDES.update(
    {np.shape: lambda a: a.shape, np.ndim: lambda a: a.ndim, np.iscomplexobj: lambda x: x.dtype.kind == "c"}
)
OVERRIDES[np.size] = lambda a, axis=None: a.size if axis is None else a.shape[axis]
OVERRIDES[np.result_type] = lambda *operands: np.result_type(*map(value, operands))
