"""The four kinds of data that a loader reads: arrays in memory, arrays on disk, indexable objects and iterables.

Each cuts an epoch into batches in an order that depends on a random generator alone, and can begin at any batch.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad import random
from minigrad.backend import cuda
from minigrad.backend.arrays import asarray, beside, on_gpu, to_numpy
from minigrad.backend.choice import get_backend
from minigrad.data.batch import arrays_of, concatenate, map_arrays, take
from minigrad.errors import DataError, InputTypeError

WINDOW_BYTES = 16 * 2**20  # how much of an array on disk is in memory at once
BLOCKS_IN_WINDOW = 256
SHUFFLE_BUFFER = 4096  # how many samples of an iterable are shuffled together

Collate = Callable[[Sequence[Any]], Any]


def shard(first: int, last: int, rank: int, ranks: int) -> slice:
    """A rank's part of the batch that holds the rows from `first` up to `last`."""
    rows = last - first
    return slice(last - rows * (ranks - rank) // ranks, last - rows * (ranks - rank - 1) // ranks)


class Sampler(NamedTuple):
    """The order of one epoch, and this rank's part of each of its batches."""

    batch_size: int
    start: int  # the number of the first batch
    shuffle: bool
    key: int  # seeds all that is random in this epoch
    rank: int = 0
    ranks: int = 1

    def shard(self, rows: int) -> slice:
        """This rank's part of one batch of `rows` rows."""
        return shard(0, rows, self.rank, self.ranks)

    def shards(self, rows: int) -> Iterator[slice]:
        """This rank's part of each batch of an epoch of `rows` rows, as positions in the epoch's order."""
        for first in range(self.start * self.batch_size, rows, self.batch_size):
            yield shard(first, min(first + self.batch_size, rows), self.rank, self.ranks)

    def order(self, count: int, window: int = 0) -> np.ndarray:
        """The numbers below `count`, permuted if `shuffle` is set."""
        return np.random.default_rng((self.key, window)).permutation(count) if self.shuffle else np.arange(count)


class InMemory:
    """Arrays. A batch costs one gather, which runs on the GPU where they fit into half of its free memory."""

    def __init__(self, arrays: Any) -> None:
        self.arrays = arrays
        self.rows: int = common_rows(arrays)
        self._on_device: Any = None

    def resident(self) -> bool:
        """Whether the batches are made on the device that trains. The first call uploads the arrays, if they fit."""
        if get_backend() != "cuda":
            return True
        if self._on_device is None:
            needed = sum(array.nbytes for array in arrays_of(self.arrays) if not on_gpu(array))
            numeric = all(array.dtype.kind in "biuf" for array in arrays_of(self.arrays))
            if numeric and needed <= cuda.require().cuda.runtime.memGetInfo()[0] // 2:
                self._on_device = map_arrays(asarray, self.arrays)
        return self._on_device is not None

    def batches(self, sampler: Sampler) -> Iterator[Any]:
        on_device = get_backend() == "cuda" and self._on_device is not None
        arrays = self._on_device if on_device else map_arrays(to_numpy, self.arrays)
        order = beside(sampler.order(self.rows), arrays_of(arrays)[0]) if sampler.shuffle else None
        for rows in sampler.shards(self.rows):
            yield take(arrays, rows if order is None else order[rows])


class OnDisk:
    """Memory maps and HDF5 datasets, read through a window of fixed size.

    Reading single rows at random would seek, or unpack a compressed chunk, for each one. So the shuffle has two
    levels: short blocks of neighbouring rows are assigned to windows at random, and each window's rows are shuffled.
    """

    def __init__(self, arrays: Any) -> None:
        self.arrays = arrays
        self.rows: int = common_rows(arrays)
        row_bytes = sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in arrays_of(arrays))
        # The 8 bytes are a row's index in the shuffled order.
        window = max(1, WINDOW_BYTES // (row_bytes + 8))
        chunk = (getattr(max(arrays_of(arrays), key=lambda array: math.prod(array.shape)), "chunks", None) or (1,))[0]
        self.block = self.rows if self.rows <= window else max(1, window // BLOCKS_IN_WINDOW, min(chunk, window // 32))
        self.blocks_in_window = window // self.block

    def batches(self, sampler: Sampler) -> Iterator[Any]:
        pieces, filled = [], 0
        for window, order in self._windows(sampler):
            while len(order):
                rows, order = np.split(order, [sampler.batch_size - filled])
                pieces.append(take(window, rows))
                filled += len(rows)
                if filled == sampler.batch_size:
                    yield take(concatenate(pieces), sampler.shard(filled))
                    pieces, filled = [], 0
            del window  # before the next one is read
        if pieces:
            yield take(concatenate(pieces), sampler.shard(filled))

    def _windows(self, sampler: Sampler) -> Iterator[tuple[Any, np.ndarray]]:
        """Each window that is still to come, and the order of its unused rows."""
        starts = self.block * sampler.order(math.ceil(self.rows / self.block), window=self.rows)
        skip = sampler.start * sampler.batch_size
        for number, first in enumerate(range(0, len(starts), self.blocks_in_window)):
            chosen = sorted(starts[first : first + self.blocks_in_window].tolist())
            blocks = [slice(start, min(start + self.block, self.rows)) for start in chosen]
            count = sum(block.stop - block.start for block in blocks)
            if skip < count:
                yield self._read(blocks, count), sampler.order(count, number)[skip:]
            skip = max(0, skip - count)

    def _read(self, blocks: list[slice], count: int) -> Any:
        def read(array: Any) -> np.ndarray:
            window, filled = np.empty((count, *array.shape[1:]), array.dtype.newbyteorder("=")), 0
            for block in blocks:
                rows = to_numpy(array[block])
                window[filled : filled + len(rows)] = rows
                filled += len(rows)
            return window

        return map_arrays(read, self.arrays)


class Indexable:
    """An object with `len` and `[i]`, asked for one sample at a time."""

    def __init__(self, samples: Any, collate: Collate) -> None:
        self.samples, self.collate = samples, collate
        self.rows: int = len(samples)
        if not self.rows:
            raise DataError("The data set has no samples.")

    def batches(self, sampler: Sampler) -> Iterator[Any]:
        order = sampler.order(self.rows) if sampler.shuffle else range(self.rows)
        for rows in sampler.shards(self.rows):
            samples = [self._sample(int(row), sampler.key) for row in order[rows]]
            yield self.collate(samples) if samples else take(self.collate([self._sample(0, sampler.key)]), slice(0))

    def _sample(self, row: int, key: int) -> Any:
        # A sample that draws from minigrad.random gets its own stream, so threads and ranks cannot change it.
        with random.replay(random.State(key, row << 24)):
            return self.samples[row]


class Stream:
    """An iterable of samples, or a function that returns one. Its length is unknown."""

    rows = None

    def __init__(self, samples: Any, collate: Collate) -> None:
        self.samples, self.collate = samples, collate
        self._begun = False

    def batches(self, sampler: Sampler) -> Iterator[Any]:
        samples = itertools.islice(self._ordered(sampler), sampler.start * sampler.batch_size, None)
        while group := list(itertools.islice(samples, sampler.batch_size)):
            mine = group[sampler.shard(len(group))]
            yield self.collate(mine) if mine else take(self.collate(group[:1]), slice(0))

    def _ordered(self, sampler: Sampler) -> Iterator[Any]:
        if isinstance(self.samples, Iterator) and self._begun:
            raise DataError("An iterator gives one epoch only. Pass the generator function itself, without calling it.")
        self._begun = True
        samples = iter(self.samples if isinstance(self.samples, Iterable) else self.samples())
        for number in itertools.count():
            with random.replay(random.State(sampler.key, number << 32)):
                window = list(itertools.islice(samples, SHUFFLE_BUFFER if sampler.shuffle else sampler.batch_size))
            if not window:
                return
            yield from (window[place] for place in sampler.order(len(window), number))


def is_arrays(data: Any) -> bool:
    """Whether `data` is an array, or a tuple or dict of them, as opposed to a collection of samples."""
    return isinstance(data, tuple | Mapping) or hasattr(data, "shape")


def in_memory(array: Any) -> bool:
    """Whether an array is in host or GPU memory, and not on disk."""
    return on_gpu(array) or (isinstance(array, np.ndarray) and not isinstance(array, np.memmap))


def as_array(item: Any) -> Any:
    """Lists, data frames and other libraries' tensors as NumPy arrays. Arrays on disk stay there."""
    if isinstance(item, np.ndarray) and in_memory(item):
        return to_numpy(item)  # which refuses a mask
    lazy = isinstance(getattr(item, "dtype", None), np.dtype) and not hasattr(item, "to_numpy")
    try:
        return item if lazy else np.asarray(item)
    except ValueError as error:
        raise DataError("The rows of an array differ in length. Pass a list of samples and `collate=`.") from error


def common_rows(arrays: Any) -> int:
    """The number of rows that all the arrays have."""
    shapes = [tuple(array.shape) for array in arrays_of(arrays)]
    if not shapes or () in shapes or len({shape[0] for shape in shapes}) > 1:
        raise DataError(
            f"The arrays need one row for each sample, and so the same first axis, but have shapes {shapes}."
        )
    if not shapes[0][0]:
        raise DataError("The data set has no samples.")
    return shapes[0][0]


def source_of(data: Any, collate: Collate) -> InMemory | OnDisk | Indexable | Stream:
    """The way to read `data`."""
    if is_arrays(data):
        arrays = map_arrays(as_array, data)
        return InMemory(arrays) if all(map(in_memory, arrays_of(arrays))) else OnDisk(arrays)
    if not isinstance(data, str | bytes):
        if hasattr(data, "__len__") and hasattr(data, "__getitem__"):
            return Indexable(data, collate)
        if isinstance(data, Iterable) or callable(data):
            return Stream(data, collate)
    raise InputTypeError(
        f"A Loader reads arrays, an indexable object or an iterable, not {type(data).__name__}. "
        "To read a file, use one of the `data.read_...` functions first."
    )
