"""NumPy's ways to reshape, join and split Tensors. Five ops do all the work; the rest is spelled with them."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from minigrad.autodiff.elementwise import array_like
from minigrad.autodiff.overrides import OVERRIDES, override
from minigrad.autodiff.recording import Function
from minigrad.autodiff.tensor import Tensor
from minigrad.core.trees import leaves, with_leaves
from minigrad.errors import ShapeError, UnsupportedError
from minigrad.ops import shapes as ops


def integers(sizes: Any) -> tuple[int, ...]:
    """One whole number or several, as a tuple of Python's."""
    several = sizes.ndim if hasattr(sizes, "ndim") else hasattr(sizes, "__iter__")
    return tuple(map(int, sizes)) if several else (int(sizes),)


def _outline(a: Any) -> Any:
    """An array of the shape of `a` that holds no memory. NumPy can work out and check new shapes on it."""
    return np.broadcast_to(False, a.shape)


@override(np.reshape)
def reshape(a: Any, shape: Any, order: str = "C") -> Any:
    if order == "F":
        return transpose(reshape(transpose(a), integers(shape)[::-1]))
    if order != "C":
        raise UnsupportedError(f"order={order!r} depends on how an array lies in memory. On the tape, pass 'C' or 'F'.")
    return ops.reshape(a, integers(shape))


@override(np.ravel)
def _ravel(a: Any, order: str = "C") -> Any:
    return reshape(a, -1, order)


@override(np.squeeze)
def _squeeze(a: Any, axis: Any = None) -> Any:
    return ops.reshape(a, _outline(a).squeeze(axis).shape)


@override(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    return ops.reshape(a, np.expand_dims(_outline(a), axis).shape)


def _at_least(function: Function) -> Function:
    def widen(*arrays: Any) -> Any:
        widened = tuple(ops.reshape(a, function(_outline(a)).shape) for a in _arrays(arrays))
        return widened[0] if len(arrays) == 1 else widened

    return widen


OVERRIDES.update({function: _at_least(function) for function in (np.atleast_1d, np.atleast_2d, np.atleast_3d)})


@override(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    return ops.transpose(a, tuple(reversed(range(a.ndim))) if axes is None else normalize_axis_tuple(axes, a.ndim))


@override(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    axes = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    axes[first], axes[second] = second, first
    return ops.transpose(a, tuple(axes))


@override(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: Any) -> Any:
    return swapaxes(x, -1, -2)


@override(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    # Where axis i has length i, the new shape spells the permutation.
    return ops.transpose(a, np.moveaxis(np.empty(range(a.ndim)), source, destination).shape)


@override(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Any:
    return ops.broadcast(array, integers(shape))


@override(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    arrays = _arrays(args)
    shape = np.broadcast_shapes(*(a.shape for a in arrays))
    return tuple(ops.broadcast(a, shape) for a in arrays)


@override(np.meshgrid)
def _meshgrid(*xi: Any, indexing: str = "xy") -> tuple[Any, ...]:
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    shapes = [[-1 if i == axis else 1 for i in range(len(xi))] for axis in axes]
    return broadcast_arrays(*map(reshape, _arrays(xi), shapes))


@override(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    reps = integers(reps)
    reps, shape = (1,) * (A.ndim - len(reps)) + reps, (1,) * (len(reps) - A.ndim) + A.shape
    spaced = reshape(A, [n for size in shape for n in (1, size)])
    copies = broadcast_to(spaced, [n for both in zip(reps, shape, strict=True) for n in both])
    return reshape(copies, [count * size for count, size in zip(reps, shape, strict=True)])


def _arrays(arrays: Any) -> list[Any]:
    arrays = list(arrays)
    return [a if isinstance(a, Tensor) else array_like(a, *arrays[:8]) for a in arrays]


@override(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0) -> Any:
    arrays = _arrays(arrays)
    if axis is None:
        return ops.concatenate(0, *map(_ravel, arrays))
    return ops.concatenate(normalize_axis_index(axis, arrays[0].ndim), *arrays)


@override(np.stack)
def stack(arrays: Any, axis: int = 0) -> Any:
    arrays = _arrays(arrays)
    axis = normalize_axis_index(axis, arrays[0].ndim + 1)
    if len(shapes := {a.shape for a in arrays}) > 1:
        raise ShapeError(f"np.stack needs arrays of one shape, but got {sorted(shapes)}.")
    return ops.stack(axis, *arrays)


@override(np.append)
def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return concatenate([arr, values], axis)


@override(np.hstack)
def _hstack(tup: Any) -> Any:
    arrays = [np.atleast_1d(a) for a in _arrays(tup)]
    return concatenate(arrays, 0 if arrays[0].ndim == 1 else 1)


OVERRIDES[np.vstack] = lambda tup: concatenate([np.atleast_2d(a) for a in _arrays(tup)], 0)
OVERRIDES[np.dstack] = lambda tup: concatenate([np.atleast_3d(a) for a in _arrays(tup)], 2)
OVERRIDES[np.column_stack] = lambda tup: concatenate(
    [a if a.ndim > 1 else reshape(a, (-1, 1)) for a in _arrays(tup)], 1
)


@override(np.block)
def _block(arrays: Any) -> Any:
    def depth(part: Any) -> int:
        return 1 + depth(part[0]) if isinstance(part, list) else 0

    blocks = _arrays(leaves(arrays))
    rank = max(depth(arrays), *(a.ndim for a in blocks))

    def joined(part: Any) -> Any:
        if not isinstance(part, list):
            return reshape(part, (1,) * (rank - part.ndim) + part.shape)
        if len({depth(item) for item in part}) > 1:
            raise ShapeError("np.block needs every array inside the same number of lists.")
        return concatenate(map(joined, part), -depth(part))

    return joined(with_leaves(arrays, blocks))


@override(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    axis = normalize_axis_index(axis, ary.ndim)
    size = ary.shape[axis]
    if np.ndim(indices_or_sections) == 0:
        sizes = [len(piece) for piece in np.array_split(np.broadcast_to(False, size), int(indices_or_sections))]
        return list(ops.split(ary, sizes, axis))
    slices = [slice(start, stop) for start, stop in pairwise([0, *integers(indices_or_sections), size])]
    sizes = [len(range(size)[piece]) for piece in slices]
    if sum(sizes) != size:  # cuts that go backwards make the pieces overlap
        return [ary[(slice(None),) * axis + (piece,)] for piece in slices]
    return list(ops.split(ary, sizes, axis))


@override(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    if np.ndim(indices_or_sections) == 0 and ary.shape[axis] % indices_or_sections:
        raise ShapeError(f"np.split cannot cut {ary.shape[axis]} into {indices_or_sections} equal parts.")
    return _array_split(ary, indices_or_sections, axis)


OVERRIDES[np.hsplit] = lambda ary, indices_or_sections: split(ary, indices_or_sections, min(1, ary.ndim - 1))
OVERRIDES[np.vsplit] = lambda ary, indices_or_sections: split(ary, indices_or_sections, 0)
OVERRIDES[np.dsplit] = lambda ary, indices_or_sections: split(ary, indices_or_sections, 2)


@override(getattr(np, "unstack", "unstack"))  # new in NumPy 2.1
def unstack(x: Any, *, axis: int = 0) -> tuple[Any, ...]:
    return tuple(_squeeze(piece, axis) for piece in split(x, x.shape[axis], axis)) if x.shape[axis] else ()


@override(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return reshape(_roll(_ravel(a), shift, 0), a.shape)
    for steps, along in np.broadcast(shift, axis):
        a = concatenate(split(a, [-steps % max(a.shape[along], 1)], along)[::-1], along)
    return a
