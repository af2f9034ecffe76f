"""Reading NumPy's arguments, which may be Tensors, arrays, lists or numbers."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from minigrad.autodiff.elementwise import array_like, astype
from minigrad.autodiff.graph import value
from minigrad.backend.arrays import beside, is_float, on_gpu


def operands(*args: Any) -> list[Any]:
    """Each argument as a Tensor or an array, all on one device. None stays None."""
    arrays = [None if arg is None else array_like(arg) for arg in args]
    like = next((array for array in arrays if on_gpu(value(array))), None)
    return [beside(array, like) if isinstance(array, np.ndarray) else array for array in arrays]


def constant(values: Any, like: Any, dtype: DTypeLike | None = None) -> Any:
    """Numbers from the host on the device of `like`, by default with its dtype."""
    return beside(np.asarray(values, like.dtype if dtype is None else dtype), like)


def inexact(x: Any) -> Any:
    """Whole numbers as float64, which is what NumPy computes with."""
    return x if is_float(x) else astype(x, np.float64)


def cut(x: Any, axis: int, start: int | None = None, stop: int | None = None, step: int | None = None) -> Any:
    """x[start:stop:step] along an axis."""
    return x[(*[slice(None)] * (axis % x.ndim), slice(start, stop, step))]


def along(vector: Any, axis: int, ndim: int) -> Any:
    """A vector shaped so that it broadcasts along one of `ndim` axes."""
    return vector.reshape([len(vector) if i == axis % ndim else 1 for i in range(ndim)])
