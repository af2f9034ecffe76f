"""Arrays that are read when they are needed, some rows at a time, so that loading holds no second copy of a model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array

BLOCK = 1 << 20  # numbers that are read at once


@dataclass(frozen=True, eq=False)
class Deferred:
    """An array that is known by its shape and dtype. `read(rows)` gives a slice of its first axis, or for `...` all."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Any], Array]
    in_blocks: bool = True  # False where some rows cost as much as all

    def __getitem__(self, rows: Any) -> Array:
        return self.read(rows)


def blocks(*arrays: Array | Deferred) -> Iterator[Any]:
    """Indices that together cover arrays of one shape."""
    shape = arrays[0].shape
    if prod(shape) <= BLOCK or not all(getattr(array, "in_blocks", True) for array in arrays):
        return iter([...])
    step = max(BLOCK // prod(shape[1:]), 1)
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))
