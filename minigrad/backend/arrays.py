"""Arrays on the host and on the GPU, and moving between the two."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from minigrad.backend import choice
from minigrad.backend.choice import get_backend, resolve
from minigrad.backend.cuda import FOR_TENSORS, upload
from minigrad.errors import InputTypeError, ShapeError

Array: TypeAlias = NDArray[Any]  # or CuPy's array, which has the same methods


class ArrayProxy:
    """Stands for the array in its `data`, and may record what is done with it: a Tensor, a Parameter or a Buffer."""

    __slots__ = ()
    data: Any

    def __op__(self, op: Any, args: tuple[Any, ...]) -> Any:
        """Run an op that has this among its arguments."""
        raise NotImplementedError

    def __operand__(self) -> Any:
        """A Tensor if what is done with this must be recorded, and else its array."""
        raise NotImplementedError


def on_gpu(x: object) -> bool:
    """Whether `x` is a CuPy array. Never imports CuPy."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(x, cupy.ndarray)


def xp(x: object) -> Any:
    """The array library of `x`: `numpy` or `cupy`."""
    if isinstance(x, ArrayProxy):
        return FOR_TENSORS if on_gpu(x.data) else np
    return sys.modules["cupy"] if on_gpu(x) else np


def all_on_numpy(arrays: list[Array]) -> bool:
    """Whether no kernel would run on these arrays: they are on the host, and the backend is `numpy`."""
    backend = choice.override.get() or choice.default or get_backend()
    return backend == "numpy" and set(map(type, arrays)) == {np.ndarray}


def is_float(x: Any) -> bool:
    """Whether `x` is an array that can have a gradient: real or complex floats, bfloat16 and its kin too."""
    return hasattr(x, "dtype") and (x.dtype.kind in "fc" or (x.dtype.kind == "V" and "float" in x.dtype.name))


def to_numpy(x: Any) -> Array:
    """`x` as a NumPy array on the host. Copies only if it has to."""
    if type(x) is not np.ndarray and isinstance(x, np.ndarray) and np.ma.is_masked(x):
        raise InputTypeError("Got a masked array, whose mask would be lost. Drop those rows, or use `.filled(value)`.")
    return x.get() if on_gpu(x) else np.asarray(x)


def asarray(x: Any, dtype: DTypeLike | None = None, backend: str | None = None) -> Array:
    """`x` as an array of `backend`, by default the one in force. Copies only if it has to."""
    if (get_backend() if backend is None else resolve(backend)) == "cuda":
        x = x.__operand__() if isinstance(x, ArrayProxy) else x
        return upload(to_numpy(x) if isinstance(x, np.ndarray) else x, dtype)
    return np.asarray(to_numpy(x), dtype)


def beside(x: Any, like: Any) -> Array:
    """`x` on the device of `like`, with its own dtype: for ids, labels, lengths and masks."""
    if isinstance(x, ArrayProxy) and isinstance(x := x.__operand__(), ArrayProxy):
        return x  # type: ignore[return-value]  # the tape moves a Tensor when it meets another
    like = like.data if isinstance(like, ArrayProxy) else like
    return upload(to_numpy(x) if isinstance(x, np.ndarray) else x) if on_gpu(like) else to_numpy(x)


def together(items: list[Any]) -> list[Any]:
    """The items, with the host arrays among them moved to the GPU if another one is there."""
    if "cupy" not in sys.modules or not any(map(on_gpu, items)):
        return items
    return [upload(item) if isinstance(item, np.ndarray) else item for item in items]


def as_features(x: Any, like: Array | None = None) -> Array:
    """`x` as floating-point numbers, with the dtype and on the device of `like`, a layer's weight.

    Without `like`, floats stay as they are and integers become float32.
    """
    if like is not None and type(x) is type(like) and x.dtype == like.dtype:
        return x
    if isinstance(x, ArrayProxy):
        x = x.__operand__()
    if isinstance(x, tuple) and any(hasattr(item, "shape") for item in x):
        raise InputTypeError(f"Expected one array of numbers, but got a tuple of {len(x)}. Pass one of its items.")
    try:
        array: Any = x if type(x) is np.ndarray or isinstance(x, ArrayProxy) or on_gpu(x) else to_numpy(x)
    except ValueError as error:
        raise ShapeError(f"Expected an array, but the rows of this {type(x).__name__} differ in length.") from error
    if array.dtype.kind not in ("biuf" if like is None else "biuf" + like.dtype.kind):
        raise InputTypeError(f"Expected an array of real numbers, but got {type(x).__name__} of dtype {array.dtype}.")
    if like is None:
        return array if array.dtype.kind == "f" else array.astype(np.float32)
    return beside(array, like).astype(like.dtype, copy=False)
