"""More ways to insert, repeat and choose entries, and to apply a function to pieces of a Tensor."""

from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad.autodiff.elementwise import astype, where
from minigrad.autodiff.indexing import put, take, take_along_axis
from minigrad.autodiff.overrides import OVERRIDES, override
from minigrad.autodiff.recording import Function
from minigrad.autodiff.reductions import exact
from minigrad.autodiff.routines.arguments import cut, operands
from minigrad.autodiff.shapes import broadcast_arrays, broadcast_to, concatenate, integers, moveaxis, reshape, stack
from minigrad.backend.arrays import beside, to_numpy
from minigrad.errors import ConfigError, LabelError, ShapeError
from minigrad.ops.indexing import COMBINERS

OVERRIDES[np.diagflat] = lambda v, k=0: np.diag(v.ravel(), k)
OVERRIDES[np.extract] = lambda condition, arr: np.compress(np.ravel(condition), np.ravel(arr))


@override(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    """NumPy inserts the positions of the values among those of the entries, which says where each comes from."""
    arr, values = operands(arr, values)
    old = np.arange(arr.size).reshape(arr.shape)
    new = np.arange(arr.size, arr.size + values.size).reshape(values.shape)
    sources = np.insert(old, obj if isinstance(obj, slice | int) else to_numpy(obj), new, axis)
    return take(concatenate([arr, astype(values, arr.dtype)], None), sources)


@override(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    shape = integers(new_shape)
    return take(a, np.resize(np.arange(a.size), shape)) if a.size else np.zeros_like(a, shape=shape)


@override(np.rollaxis)
def _rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    # Where axis i has length i, the new shape spells the permutation.
    return np.transpose(a, np.rollaxis(np.empty(range(a.ndim)), axis, start).shape)


_choice = exact("choose", lambda a, count, mode: beside(np.choose(to_numpy(a), range(count), mode=mode), a))


@override(np.choose)
def _choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    a, *choices = broadcast_arrays(*operands(a, *choices))
    return take_along_axis(stack(choices), np.expand_dims(_choice(a, len(choices), mode), 0), 0)[0]


@override(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    """Each function sees only its own entries, so that it adds no NaN to the gradient of the others."""
    x, *masks = operands(x, *(condlist if isinstance(condlist, list | tuple) else [condlist]))
    flat, masks = x.ravel(), [broadcast_to(mask != 0, x.shape).ravel() for mask in masks]
    if len(funclist) == len(masks) + 1:
        masks.append(~stack(masks).any(0))
    if len(funclist) != len(masks):
        raise ConfigError(f"np.piecewise got {len(masks)} conditions, but {len(funclist)} functions.")
    y = np.zeros_like(flat)
    for mask, piece in zip(masks, funclist, strict=True):
        y = put(y, mask, piece(flat[mask], *args, **kw)) if callable(piece) else where(mask, piece, y)
    return astype(reshape(y, x.shape), x.dtype)


@override(np.apply_along_axis)
def _apply_along_axis(func1d: Function, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    axis = normalize_axis_index(axis, arr.ndim)
    others = arr.shape[:axis] + arr.shape[axis + 1 :]
    if not prod(others):
        raise ShapeError(f"np.apply_along_axis has nothing to call the function on in shape {arr.shape}.")
    rows = reshape(moveaxis(arr, axis, -1), (prod(others), arr.shape[axis]))
    results = stack([func1d(row, *args, **kwargs) for row in rows])
    new = results.ndim - 1
    return moveaxis(reshape(results, others + results.shape[1:]), range(-new, 0), range(axis, axis + new))


@override(np.apply_over_axes)
def _apply_over_axes(func: Function, a: Any, axes: Any) -> Any:
    for axis in [normalize_axis_index(axis, a.ndim) for axis in integers(axes)]:
        y = func(a, axis)
        a = y if y.ndim == a.ndim else np.expand_dims(y, axis)
    return a


def _reduceat(combiner: str, array: Any, indices: Any, axis: int = 0) -> Any:
    """Each segment starts as its first entry, and `put` combines the others with that."""
    axis = normalize_axis_index(axis, array.ndim)
    starts, size = to_numpy(indices).astype(np.int64), array.shape[axis]
    if ((starts < 0) | (starts >= size)).any():
        raise LabelError(f"reduceat needs indices from 0 to {size - 1}, but got {starts.tolist()}.")
    counts = np.maximum(np.diff(starts, append=size) - 1, 0)
    segments = np.arange(len(starts)).repeat(counts)
    others = np.arange(counts.sum()) + (starts + 1 - (counts.cumsum() - counts))[segments]
    return put(take(array, starts, axis), (*[slice(None)] * axis, segments), take(array, others, axis), combiner)


for _combiner, _name in COMBINERS.items():
    OVERRIDES[getattr(np, _name).reduceat] = partial(_reduceat, _combiner)


def _scan(ufunc: np.ufunc, array: Any, axis: int = 0) -> Any:
    """`ufunc.accumulate` in log N rounds, each of which doubles the number of entries that a result covers."""
    axis, reach = normalize_axis_index(axis, array.ndim), 1
    while reach < array.shape[axis]:
        joined = ufunc(cut(array, axis, None, -reach), cut(array, axis, reach))
        array, reach = concatenate([cut(array, axis, None, reach), joined], axis), 2 * reach
    return array


for _ufunc in (np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.logaddexp2):
    OVERRIDES[_ufunc.accumulate] = partial(_scan, _ufunc)
