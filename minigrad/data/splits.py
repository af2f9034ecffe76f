"""Holding out a random part of the data."""

import operator
from typing import Any

import numpy as np

from minigrad.backend.arrays import beside
from minigrad.data.batch import map_arrays
from minigrad.data.sources import as_array, common_rows, in_memory, is_arrays
from minigrad.errors import ConfigError, DataError, InputTypeError

GROUP = 10_000


class Indices:
    """Ascending row numbers in constant memory: one random pattern repeats in every full group, then comes `rest`."""

    def __init__(self, groups: int, pattern: np.ndarray, rest: np.ndarray) -> None:
        self.groups, self.pattern, self.rest = groups, pattern, rest

    def __len__(self) -> int:
        return self.groups * len(self.pattern) + len(self.rest)

    def __getitem__(self, positions: slice) -> np.ndarray:
        start, stop, step = positions.indices(len(self))
        in_groups = self.groups * len(self.pattern)
        if step == 1 and start < stop <= in_groups:
            number, first = divmod(start, len(self.pattern))
            if first + stop - start <= len(self.pattern):  # within one group, as nearly every block of a loader is
                return number * GROUP + self.pattern[first : first + stop - start]
        wanted = np.sort(np.arange(start, stop, step))
        group, position = np.divmod(wanted[wanted < in_groups], max(1, len(self.pattern)))
        rest = self.rest[wanted[wanted >= in_groups] - in_groups]
        return np.concatenate([group * GROUP + self.pattern[position], self.groups * GROUP + rest])[:: np.sign(step)]


class Subset:
    """Some samples of an indexable object."""

    def __init__(self, whole: Any, rows: Indices) -> None:
        self.whole, self.rows = whole, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        position = range(len(self))[operator.index(index)]
        return self.whole[int(self.rows[position : position + 1][0])]


class ArraySubset(Subset):
    """Some rows of an array that stays on disk."""

    def __init__(self, whole: Any, rows: Indices) -> None:
        super().__init__(whole, rows)
        self.shape, self.dtype = (len(rows), *whole.shape[1:]), whole.dtype
        self.chunks = getattr(whole, "chunks", None)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return super().__getitem__(index)
        rows = self.rows[index]
        if not len(rows):
            return self.whole[:0]
        first, last = sorted((int(rows[0]), int(rows[-1])))
        return self.whole[first : last + 1][rows - first]


def split(data: Any, fraction: float = 0.2, seed: int = 0) -> tuple[Any, Any]:
    """`data` in two parts of its own structure: the rest, and a random `fraction` that is held out.

    The choice depends on the number of rows and the seed alone. Arrays in memory are copied; data on disk stays there.
    """
    if not isinstance(fraction, float) or not 0 < fraction < 1:
        raise ConfigError(f"The fraction to hold out lies between 0 and 1, such as 0.2. Got {fraction!r}.")
    if is_arrays(data):
        arrays = map_arrays(as_array, data)
        kept, held = _choose(common_rows(arrays), fraction, seed)
        return _part(arrays, kept), _part(arrays, held)
    if isinstance(data, str | bytes) or not hasattr(data, "__getitem__") or not hasattr(data, "__len__"):
        raise InputTypeError(f"Only arrays and objects with `len` and `[i]` can be split, not {type(data).__name__}.")
    kept, held = _choose(len(data), fraction, seed)
    return Subset(data, kept), Subset(data, held)


def _choose(count: int, fraction: float, seed: int) -> tuple[Indices, Indices]:
    if count < 2:
        raise DataError(f"A split needs at least 2 samples, but there are {count}.")
    rng = np.random.default_rng(seed)
    groups, rest = divmod(count, GROUP)
    (held, kept), (held_rest, kept_rest) = (
        map(np.sort, np.split(rng.permutation(size), [np.clip(round(fraction * size), 1, max(1, size - 1))]))
        for size in (GROUP, rest)
    )
    return Indices(groups, kept, kept_rest), Indices(groups, held, held_rest)


def _part(arrays: Any, rows: Indices) -> Any:
    return map_arrays(
        lambda array: array[beside(rows[:], array)] if in_memory(array) else ArraySubset(array, rows), arrays
    )
