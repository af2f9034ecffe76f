"""Batches for training and evaluation."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from minigrad import random
from minigrad.backend.arrays import Array, asarray
from minigrad.backend.choice import get_backend
from minigrad.core.arguments import whole_number
from minigrad.data.batch import arrays_of, map_arrays, stack, take
from minigrad.data.prefetch import prefetched
from minigrad.data.sources import Collate, InMemory, Sampler, source_of
from minigrad.errors import ConfigError, InputTypeError

Augmentation: TypeAlias = Callable[[Array, np.random.Generator], Array]

PREFETCH = 2


class Loader:
    """Cuts data into batches. Each batch is a pure function of the seed, the epoch and its number.

    So a run can resume inside an epoch, and several processes can split each batch without communicating.

    Args:
        data: An array, or a tuple or dict of arrays, in memory, memory-mapped or in HDF5. Or samples: an object
            with `len` and `[i]`, an iterable, or a generator function.
        batch_size: The rows of a batch, over all processes together.
        shuffle: Whether each epoch has its own random order.
        seed: Decides the order and the augmentation. By default it is drawn from `minigrad.random`.
        drop_last: Whether to leave out a last batch that is short.
        augment: `f(x, rng) -> x`, or a list of them, for the first array of each batch.
        transform: `f(batch) -> batch`, run after that, such as scaling pixels. It treats each row by itself.
        collate: `f(samples) -> batch`, where samples do not simply stack.
        prefetch: How many batches a thread reads ahead. By default 2, and none for arrays in memory.
    """

    def __init__(
        self,
        data: Any,
        batch_size: int = 32,
        shuffle: bool = False,
        *,
        seed: int | None = None,
        drop_last: bool = False,
        augment: Augmentation | Sequence[Augmentation] = (),
        transform: Callable[[Any], Any] | None = None,
        collate: Collate = stack,
        prefetch: int | None = None,
    ) -> None:
        self.batch_size = whole_number(self, "batch_size", batch_size)
        self.shuffle, self.drop_last, self.transform = shuffle, drop_last, transform
        self.augment = [augment] if callable(augment) else list(augment or ())
        self.prefetch = None if prefetch is None else whole_number(self, "prefetch", prefetch, least=0)
        self._source = source_of(data, collate)
        if drop_last and (self._source.rows or batch_size) < batch_size:
            raise ConfigError(f"With drop_last, {self._source.rows} samples make no batch of {batch_size}.")
        self.seed = random.next_key() >> 1 if seed is None else whole_number(self, "seed", seed, least=0)
        self._next_epoch = 0

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        if self._source.rows is None:
            raise InputTypeError("A Loader over an iterable does not know how many batches it has.")
        whole, rest = divmod(self._source.rows, self.batch_size)
        return whole + bool(rest and not self.drop_last)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        """The batches of epoch 0, then at the next call those of epoch 1, and so on."""
        self._next_epoch += 1
        return self.batches(self._next_epoch - 1)

    def batches(self, epoch: int, start: int = 0, rank: int = 0, ranks: int = 1) -> Generator[Any, None, None]:
        """The batches of an epoch from number `start` on. Each of `ranks` processes gets its slice, maybe empty."""
        for name, value in {"epoch": epoch, "start": start, "rank": rank}.items():
            whole_number(self, name, value, least=0)
        whole_number(self, "ranks", ranks, least=rank + 1)
        key = int(np.random.SeedSequence((self.seed, epoch)).generate_state(1, np.uint64)[0])
        batches = self._prepared(Sampler(self.batch_size, start, self.shuffle, key, rank, ranks))

        resident = isinstance(self._source, InMemory) and self._source.resident()
        ahead = (0 if resident else PREFETCH) if self.prefetch is None else self.prefetch
        if ahead:
            batches = prefetched(batches, ahead)
        if get_backend() == "cuda" and not resident:
            # CuPy copies through pinned memory on the current stream, so the host does not wait.
            batches = (map_arrays(_upload, batch) for batch in batches)
        return batches

    def _prepared(self, sampler: Sampler) -> Generator[Any, None, None]:
        # Augmentation must not depend on the number of ranks, so each rank augments the whole batch, then slices it.
        whole = bool(self.augment) or (self.drop_last and self._source.rows is None)
        stop = len(self) if self._source.rows else None
        batches = self._source.batches(sampler._replace(rank=0, ranks=1) if whole else sampler)
        for number, batch in enumerate(batches, sampler.start):
            if stop is not None and number >= stop:
                return
            if whole:
                rows = len(arrays_of(batch)[0])
                if self.drop_last and rows < self.batch_size:
                    return
                batch = take(self._augmented(batch, (sampler.key, number, 1)), sampler.shard(rows))
            yield batch if self.transform is None else self.transform(batch)

    def _augmented(self, batch: Any, seed: tuple[int, ...]) -> Any:
        arrays, rng = arrays_of(batch), np.random.default_rng(seed)
        for augmentation in self.augment:
            arrays[0] = augmentation(arrays[0], rng)
        return map_arrays(lambda _: arrays.pop(0), batch)


def _upload(item: Any) -> Any:
    return asarray(item) if isinstance(item, np.ndarray) and item.dtype.kind in "biuf" else item
