"""Differences, integrals, interpolation and convolution of sampled functions, and grids to sample them on."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad.autodiff.elementwise import astype, where
from minigrad.autodiff.graph import value
from minigrad.autodiff.indexing import take
from minigrad.autodiff.overrides import override
from minigrad.autodiff.reductions import axes_of
from minigrad.autodiff.routines.arguments import along, constant, cut, inexact, operands
from minigrad.autodiff.shapes import broadcast_to, concatenate
from minigrad.errors import ConfigError, ShapeError
from minigrad.ops import signals
from minigrad.ops.complex import conj, is_complex


@override(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise ConfigError(f"np.diff needs an order of at least 0, not {n}.")
    prepend, a, append = operands(prepend, a, append)
    axis = normalize_axis_index(axis, a.ndim)
    edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    parts = [part for part in (prepend, a, append) if part is not None]
    if n and len(parts) > 1:
        a = concatenate([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        a = (operator.ne if a.dtype == bool else operator.sub)(cut(a, axis, 1), cut(a, axis, None, -1))
    return a


@override(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    to_begin, ary, to_end = operands(to_begin, ary, to_end)
    parts = (to_begin, diff(ary.ravel()), to_end)
    return concatenate([astype(part, ary.dtype) for part in parts if part is not None], None)


@override(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f, *spacings = operands(f, *(varargs or [1.0]))
    axes = axes_of(f, axis)
    spacings = spacings * len(axes) if len(spacings) == 1 and not spacings[0].ndim else spacings
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ConfigError("np.gradient takes one spacing, or one for each axis, and an `edge_order` of 1 or 2.")
    slopes = tuple(_slope(inexact(f), *each, edge_order) for each in zip(spacings, axes, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


def _slope(f: Any, spacing: Any, axis: int, edge_order: int) -> Any:
    """The slope of the parabola through each point and its neighbours. `spacing` is a step, or the coordinates."""
    size, rows = f.shape[axis], np.moveaxis(f, axis, -1)
    if size <= edge_order or spacing.shape not in ((), (size,)):
        raise ShapeError(f"np.gradient needs over {edge_order} points, each with one coordinate, but got {f.shape}.")
    h = diff(spacing) if spacing.ndim else broadcast_to(spacing, size - 1)
    chords = diff(rows) / h
    bends = diff(chords) / (h[1:] + h[:-1])
    inside = chords[..., :-1] + h[:-1] * bends if spacing.ndim else (rows[..., 2:] - rows[..., :-2]) / (2 * spacing)
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - h[0] * bends[..., :1], last + h[-1] * bends[..., -1:]
    return np.moveaxis(astype(concatenate([first, inside, last], -1), f.dtype), -1, axis)


@override(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y, x = operands(y, x)
    axis = normalize_axis_index(axis, y.ndim)
    if x is not None:
        dx = along(diff(x), axis, y.ndim) if x.ndim == 1 else diff(x, axis=axis - y.ndim)
    return np.sum(dx * (cut(y, axis, 1) + cut(y, axis, None, -1)) / 2.0, axis - y.ndim)


@override(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    steps, half = diff(p, axis=axis), period / 2
    wrapped = (steps + half) % period - half
    wrapped = where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = where(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    return concatenate([cut(p, axis, None, 1), cut(p, axis, 1) + jumps.cumsum(axis)], axis)


@override(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    x, xp, fp = (astype(a, np.result_type(a.dtype, np.float64)) for a in operands(x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ShapeError(f"np.interp needs `xp` and `fp` of one length, but got shapes {xp.shape} and {fp.shape}.")
    if period is not None:
        period, left, right = abs(period), None, None
        order = np.argsort(xp % period)
        x, xp, fp = x % period, take(xp % period, order), take(fp, order)
        xp, fp = concatenate([xp[-1:] - period, xp, xp[:1] + period]), concatenate([fp[-1:], fp, fp[:1]])
    below, above = x < xp[0], x > xp[-1]
    end = np.minimum(np.maximum(np.searchsorted(xp, x, "right"), 1), len(xp) - 1)
    x0, x1, f0, f1 = (take(points, index) for points in (xp, fp) for index in (end - 1, end))
    share = where(x1 == x0, 1, (where(below | above, x0, x) - x0) / where(x1 == x0, 1, x1 - x0))
    y = where(below, fp[0] if left is None else left, f0 + share * (f1 - f0))
    return where(above, fp[-1] if right is None else right, y)


@override(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = (np.atleast_1d(each) for each in operands(a, v))
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ShapeError(f"np.convolve and np.correlate need two vectors, but got shapes {a.shape} and {v.shape}.")
    a, v = (v, a) if len(v) > len(a) else (a, v)
    if mode not in ("full", "same", "valid"):
        raise ConfigError(f"`mode` is 'full', 'same' or 'valid', not {mode!r}.")
    y = signals.convolve(a, v, mode != "valid")
    return y[(len(v) - 1) // 2 :][: len(a)] if mode == "same" else y


@override(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = (np.atleast_1d(each) for each in operands(a, v))
    # Which is reversed decides where "same" cuts a result that has no middle.
    return convolve(a[::-1], conj(v), mode)[::-1] if len(v) > len(a) else convolve(a, conj(v)[::-1], mode)


@override(np.linspace)
def _linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0
) -> Any:
    if num < 0:
        raise ConfigError(f"np.linspace needs at least 0 points, not {num}.")
    ends = operands(start, stop)
    weak = [given if np.isscalar(given) else value(end) for given, end in zip((start, stop), ends, strict=True)]
    start, stop = (astype(end, np.result_type(*weak, 1.0)) for end in ends)
    span, steps = stop - start, num - 1 if endpoint else num
    counts = along(constant(np.arange(num), span), 0, span.ndim + 1)
    y = start + counts * (span / max(steps, 1))
    y = np.moveaxis(where(counts == steps, stop, y) if steps > 0 else y, 0, axis)
    if dtype is not None:
        y = astype(np.floor(y) if np.issubdtype(dtype, np.integer) else y, dtype)
    return (y, span / steps if steps > 0 else np.nan) if retstep else y


@override(np.logspace)
def _logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> Any:
    exponents = _linspace(start, stop, num, endpoint, axis=-1)
    y = np.power(base if np.isscalar(base) else operands(base, exponents)[0][..., None], exponents)
    return astype(np.moveaxis(y, -1, axis), y.dtype if dtype is None else dtype)


@override(np.geomspace)
def _geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Any:
    start, stop = operands(start, stop)
    common = np.result_type(start.dtype, stop.dtype, np.complex64 if is_complex(np.zeros((), dtype)) else np.float64)
    start, stop = astype(start, common), astype(stop, common)
    y = start * np.exp(_linspace(0.0, np.log(stop / start), num, endpoint))
    return astype(np.moveaxis(y, 0, axis), common if dtype is None else dtype)
