"""The checks in front of every kernel: each array is float32, in the shape and the memory order expected.

An array in another order is copied. Anything else (another dtype, a wrong shape, no elements) is declined, and
the reference op then computes it or raises the error.

Images are kept channels-last in memory, where a pixel's channels fill vectors. Callers get a transposed view,
which is NCHW to them at no cost.
"""

import functools
from collections.abc import Callable
from math import prod
from typing import Any, TypeVar

import numpy as np
from numpy import ndarray

from ..host import Declined
from .runtime.capture import not_replayable, on_host
from .runtime.launch import Task, kernel, share, share_vectors, tasks_for
from .runtime.memory import FLOAT, Array, empty
from .runtime.pointers import Floats
from .simd.copying import add_to, copy, transpose

F = TypeVar("F", bound=Callable[..., Any])
Shape = tuple[int, ...]

KERNELS: dict[str, Callable[..., Any]] = {}
_STRIP = 64  # rows and columns that are transposed together


def register(name: str, function: Callable[..., Any]) -> None:
    """Put `function` in the place of the reference op `name`."""

    @functools.wraps(function)
    def attempt(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Declined:
            not_replayable()
            return NotImplemented

    KERNELS[name] = attempt


def replaces_op(function: F) -> F:
    """Put `function` in the place of the reference op of its name."""
    register(function.__name__, function)
    return function


def expect(condition: object) -> None:
    if not condition:
        raise Declined


def checked(x: Any, shape: Shape | None = None, dtype: np.dtype[Any] = FLOAT) -> Array:
    """`x` itself, in any memory order."""
    if not isinstance(x, ndarray) or x.dtype != dtype or not x.size or (shape is not None and x.shape != shape):
        raise Declined
    return x


def dense(x: Any, shape: Shape | None = None, dtype: np.dtype[Any] = FLOAT) -> Array:
    """`x` in C order."""
    if (
        type(x) is ndarray
        and x.dtype is dtype
        and x.flags.c_contiguous
        and x.size
        and (shape is None or x.shape == shape)
    ):
        return x  # the usual case, without a further call
    if checked(x, shape, dtype).flags.c_contiguous:
        return x
    result = empty(x.shape, dtype) if dtype.itemsize == 4 else np.empty(x.shape, dtype)
    if dtype.itemsize == 4 and x.ndim >= 3 and _to_last(x).flags.c_contiguous:
        transpose_each(x, result, len(x), prod(x.shape[2:]), x.shape[1])
    elif dtype.itemsize == 4 and x.ndim == 2 and x.flags.f_contiguous:
        transpose_each(x, result, 1, x.shape[1], x.shape[0])
    else:
        on_host(np.copyto, result, x)
    return result


def optional(x: Any, shape: Shape) -> Array | None:
    return None if x is None else dense(x, shape)


def channels_last(x: Any, shape: Shape | None = None, dtype: np.dtype[Any] = FLOAT) -> Array:
    """`x` of shape (B, C, ...), with its memory in the order (B, ..., C)."""
    expect(checked(x, shape, dtype).ndim >= 2)
    if _to_last(x).flags.c_contiguous:
        return x
    result = empty_channels_last(x.shape, dtype)
    if x.flags.c_contiguous:
        transpose_each(x, result, len(x), x.shape[1], prod(x.shape[2:]))
    else:
        on_host(np.copyto, result, x)
    return result


def empty_channels_last(shape: Shape, dtype: np.dtype[Any] = FLOAT) -> Array:
    rank = len(shape)
    return empty((shape[0], *shape[2:], shape[1]), dtype).transpose(0, rank - 1, *range(1, rank - 1))


def is_channels_last(x: Array) -> bool:
    """Whether `x` lies channels-last, and not in C order as well."""
    return x.ndim >= 3 and not x.flags.c_contiguous and _to_last(x).flags.c_contiguous


@replaces_op
def reshape(x: Array, shape: Shape) -> Array:
    return (dense(x) if is_channels_last(checked(x)) else x).reshape(shape)


def _to_last(x: Array) -> Array:
    return x.transpose(0, *range(2, x.ndim), 1)


def transposed(matrices: Array) -> Array:
    """A C-ordered stack of matrices, each transposed."""
    count, rows, columns = matrices.shape
    if rows == 1 or columns == 1:
        return matrices.reshape(count, columns, rows)
    result = empty((count, columns, rows))
    transpose_each(matrices, result, count, rows, columns)
    return result


def transpose_each(source: Array, target: Array, count: int, rows: int, columns: int) -> None:
    """Memory of shape (count, rows, columns) to memory of shape (count, columns, rows)."""
    _transpose_each(tasks_for(count * rows * columns), source, target, count, rows, columns)


@kernel
def _transpose_each(task: Task, source: Floats, target: Floats, count: int, rows: int, columns: int) -> None:
    down, across = (rows + _STRIP - 1) // _STRIP, (columns + _STRIP - 1) // _STRIP
    start, stop = share(task, count * down * across)
    for block in range(start, stop):
        matrix = block // (down * across) * rows * columns
        i, j = block // across % down * _STRIP, block % across * _STRIP
        corner, mirrored = source + (matrix + i * columns + j), target + (matrix + j * rows + i)
        transpose(corner, columns, mirrored, rows, min(_STRIP, rows - i), min(_STRIP, columns - j))


def sum_parts(parts: Array) -> Array:
    """The sum over axis 0 of what several tasks found, always in the same order."""
    if len(parts) == 1:
        return parts[0]
    result = empty(parts.shape[1:])
    _sum_parts(tasks_for(parts.size), parts, result, len(parts), result.size)
    return result


@kernel
def _sum_parts(task: Task, parts: Floats, result: Floats, count: int, size: int) -> None:
    start, stop = share_vectors(task, size)
    copy(parts + start, result + start, stop - start)
    for part in range(1, count):
        add_to(result + start, parts + (part * size + start), stop - start)
