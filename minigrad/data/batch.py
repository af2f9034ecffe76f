"""A batch: an array, or tuples and dicts of arrays, with one row a sample."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minigrad.backend.arrays import on_gpu, to_numpy, xp
from minigrad.errors import DataError, MinigradError


def map_arrays(function: Callable[..., Any], *batches: Any) -> Any:
    """Call `function` on the arrays at the same position in each batch, and keep the structure."""
    first = batches[0]
    if isinstance(first, tuple):
        items = [map_arrays(function, *group) for group in zip(*batches, strict=True)]
        return type(first)(*items) if hasattr(first, "_fields") else tuple(items)
    if isinstance(first, Mapping):
        return {name: map_arrays(function, *(batch[name] for batch in batches)) for name in first}
    return None if first is None else function(*batches)


def arrays_of(batch: Any) -> list[Any]:
    """The arrays of a batch, in order."""
    found: list[Any] = []
    map_arrays(found.append, batch)
    return found


def take(batch: Any, rows: Any) -> Any:
    """Some rows of every array: a slice gives views, an array of row numbers gives copies."""
    if type(batch) is tuple and len(batch) == 2 and type(batch[0]) is type(batch[1]) is np.ndarray:  # the usual (x, y)
        return _rows_of(batch[0], rows), _rows_of(batch[1], rows)
    return map_arrays(lambda array: _rows_of(array, rows), batch)


def _rows_of(array: Any, rows: Any) -> Any:
    # `take` is the quickest gather, but it would first copy the whole of an array that is not in C order.
    return array[rows] if type(rows) is slice or not array.flags.c_contiguous else array.take(rows, axis=0)


def concatenate(batches: Sequence[Any]) -> Any:
    """Several batches as one."""
    return batches[0] if len(batches) == 1 else map_arrays(lambda *arrays: np.concatenate(arrays), *batches)


def stack(samples: Sequence[Any]) -> Any:
    """Samples as a batch. Python's floats become float32."""
    try:
        return map_arrays(_stack, *samples)
    except MinigradError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"The samples of a batch do not stack ({error}). Give them one structure and shape, or pass `collate=` "
            "to pad them. Arrays of inputs and targets go in a tuple, `(x, y)`, not in a list."
        ) from error


def _unmasked(items: Sequence[Any]) -> Sequence[Any]:
    return [to_numpy(item) if isinstance(item, np.ndarray) else item for item in items]


def _stack(*items: Any) -> Any:
    if on_gpu(items[0]):
        return xp(items[0]).stack(items)
    return np.array(items, np.float32) if any(type(item) is float for item in items) else np.stack(_unmasked(items))
