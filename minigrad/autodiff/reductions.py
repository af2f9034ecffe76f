"""NumPy's reductions and running totals on Tensors."""

from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from minigrad.autodiff import elementwise
from minigrad.autodiff.elementwise import array_like, astype, floats
from minigrad.autodiff.overrides import OVERRIDES, override
from minigrad.autodiff.recording import Function
from minigrad.autodiff.shapes import broadcast_to, concatenate, reshape
from minigrad.backend.arrays import beside, is_float
from minigrad.errors import ConfigError
from minigrad.ops import reductions as ops
from minigrad.ops.complex import is_complex
from minigrad.ops.op import Op


def axes_of(a: Any, axis: Any) -> tuple[int, ...]:
    """NumPy's `axis` argument as a tuple of axes counted from 0. One number by itself passes for a vector."""
    is_all = axis is None or (not a.ndim and axis in (0, -1))
    return tuple(range(a.ndim)) if is_all else normalize_axis_tuple(axis, a.ndim)


def dropped(y: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    """The result of a reduction without the axes that it kept, unless they are wanted."""
    return y if keepdims else reshape(y, tuple(size for axis, size in enumerate(y.shape) if axis not in axes))


def exact(name: str, function: Function) -> Op:
    """An op whose answer is truths or positions, which have no gradient."""
    return Op(function, name, differentiable=False)


def _mask(where: Any, a: Any) -> Any:
    return broadcast_to(astype(beside(array_like(where, a), a), bool), a.shape)


def _reduction(kept: Op, ufunc: Any, *functions: Any) -> Function:
    """Give a reduction that keeps its axes NumPy's signature, and put it in place of `functions` and `ufunc.reduce`."""

    @override(*functions)
    def reduce(
        a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        axes = axes_of(a, axis)
        a = a if dtype is None else astype(a, dtype)
        neutral = initial if ufunc.identity is None else bool(ufunc.identity) if a.dtype == bool else ufunc.identity
        if where is not True:
            if neutral is None:
                raise ConfigError(f"A {ufunc.__name__} with `where` needs `initial`, for when nothing is left.")
            a = elementwise.where(_mask(where, a), a, neutral)
        if neutral is not None and a.size == 0 and kept.differentiable:
            y = ops.total(a, axes) + neutral
        else:
            y = kept(a, axes)
        y = dropped(y, axes, keepdims)
        y = y if initial is None else ufunc(y, y.dtype.type(initial))
        return y if dtype is None else astype(y, dtype)

    OVERRIDES[ufunc.reduce] = lambda a, axis=0, *args, **settings: reduce(a, axis, *args, **settings)
    return reduce


total = _reduction(ops.total, np.add, np.sum)
largest = _reduction(ops.largest, np.maximum, np.max, np.amax)
smallest = _reduction(ops.smallest, np.minimum, np.min, np.amin)
_reduction(ops.product, np.multiply, np.prod)
_reduction(exact("all", lambda x, axes: x.all(axes, keepdims=True)), np.logical_and, np.all)
_reduction(exact("any", lambda x, axes: x.any(axes, keepdims=True)), np.logical_or, np.any)
_reduction(ops.logsumexp, np.logaddexp)


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """log Σ exp x, which does not overflow."""
    return OVERRIDES[np.logaddexp.reduce](floats(x), axis, keepdims=keepdims)


@override(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    axes = axes_of(a, axis)
    a = a if dtype is None else astype(a, dtype)
    if where is True:
        y = dropped(ops.mean(a, axes), axes, keepdims)
    else:
        y = _per_entry(total(a, axes, keepdims=keepdims, where=where), total(_mask(where, a), axes, keepdims=keepdims))
    return y if dtype is None else astype(y, dtype)


def _per_entry(sums: Any, counts: Any) -> Any:
    return sums / (astype(counts, sums.dtype) if is_float(sums) else counts)


def squared(x: Any) -> Any:
    """|x|², without the corner that `abs` has at zero."""
    return np.square(x.real) + np.square(x.imag) if is_complex(x) else np.square(x)


@override(np.var)
def _var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: float | None = None,
) -> Any:
    axes, ddof = axes_of(a, axis), ddof if correction is None else correction
    a = a if dtype is None else astype(a, dtype)
    deviations = a - (OVERRIDES[np.mean](a, axes, keepdims=True, where=where) if mean is None else mean)
    if where is True:
        count = float(max(prod(a.shape[i] for i in axes) - ddof, 0))
        return total(squared(deviations), axes, dtype, keepdims=keepdims) / count
    mask = _mask(where, a)
    sums = total(squared(elementwise.where(mask, deviations, 0)), axes, dtype, keepdims=keepdims)
    return _per_entry(sums, np.maximum(total(mask, axes, keepdims=keepdims) - ddof, 0))


OVERRIDES[np.std] = lambda *args, **settings: ops.root(_var(*args, **settings), 2)


def _running(along: Function, ufunc: Any, function: Any, standard_name: str) -> None:
    @override(function)
    def accumulate(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
        a = a if dtype is None else astype(a, dtype)
        a = reshape(a, -1) if axis is None or not a.ndim else a
        y = along(a, normalize_axis_index(axis or 0, a.ndim))
        return y if dtype is None else astype(y, dtype)

    def standard(x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Any:
        if axis is None and x.ndim > 1:
            raise ConfigError(f"np.{standard_name} needs an `axis` for shape {x.shape}.")
        y, axis = accumulate(x, axis, dtype), axis or 0
        edge = [1 if i == axis % y.ndim else size for i, size in enumerate(y.shape)]
        return concatenate([np.full_like(y, ufunc.identity, shape=edge), y], axis) if include_initial else y

    OVERRIDES[ufunc.accumulate] = lambda a, axis=0, dtype=None: accumulate(a, axis, dtype)
    if hasattr(np, standard_name):  # new in NumPy 2.1
        OVERRIDES[getattr(np, standard_name)] = standard


_running(ops.cumsum, np.add, np.cumsum, "cumulative_sum")
_running(ops.cumprod, np.multiply, np.cumprod, "cumulative_prod")


def _position(name: str) -> Function:
    along = exact(name, lambda x, axis: getattr(x, name)(axis, keepdims=True))

    def find(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
        if axis is None or not axes_of(a, axis):
            return reshape(along(reshape(a, -1), 0), (1,) * a.ndim if keepdims else ())
        axis = normalize_axis_index(axis, a.ndim)
        return dropped(along(a, axis), (axis,), keepdims)

    return find


OVERRIDES.update({np.argmax: _position("argmax"), np.argmin: _position("argmin")})
OVERRIDES[np.nonzero] = exact("nonzero", lambda x: x.nonzero())
