"""What the Learner needs to know of batches, whether they come from a `data.Loader` or any other iterable."""

from collections.abc import Generator, Iterable, Mapping
from itertools import islice
from typing import Any

from minigrad.data.batch import map_arrays
from minigrad.data.loader import Loader
from minigrad.data.sources import shard
from minigrad.errors import DataError, InputTypeError
from minigrad.metrics.running import Ranks

_SEQUENCES = (tuple, list)
_BRANCHES = (*_SEQUENCES, dict, Mapping)  # dict first, since asking an abstract class is slow


def check_source(name: str, source: Any) -> None:
    """Refuse arrays that were passed where their batches belong: iterating over them would seem to work."""
    parts = source if isinstance(source, tuple) and source else (source,)
    if all(hasattr(part, "shape") for part in parts) or isinstance(source, str | Mapping) or not _iterable(source):
        raise InputTypeError(
            f"`{name}` must give batches, but it is a {type(source).__name__}. "
            "Pass data.Loader((x, target), batch_size=64), or a list of batches."
        )


def _iterable(source: Any) -> bool:
    return isinstance(source, Iterable) or hasattr(source, "__getitem__")


def count_batches(source: Any) -> int | None:
    """The batches in an epoch, if the source knows."""
    try:
        return len(source)
    except TypeError:
        return None


def count_rows(batch: Any) -> int:
    """The samples in a batch: the length of its first array. A batch without arrays counts as one."""
    while not hasattr(batch, "shape") and isinstance(batch, _BRANCHES) and batch:
        batch = batch[0] if isinstance(batch, _SEQUENCES) else next(iter(batch.values()))
    shape = getattr(batch, "shape", None)
    return shape[0] if shape else 1


def batches_of(source: Iterable[Any], group: Ranks, epoch: int = 0, start: int = 0) -> Generator[Any, None, None]:
    """This rank's slice of each batch of an epoch, from batch number `start` on. Skips to there at once."""
    if isinstance(source, Loader):
        return source.batches(epoch, start, group.rank, group.size)
    batches = iter(source)
    if (skipped := sum(1 for _ in islice(batches, start))) < start:
        raise DataError(f"The run stopped after batch {start} of an epoch, but the data now has only {skipped}.")
    return (batch if group.size == 1 else _shard(batch, group) for batch in batches)


def _shard(batch: Any, group: Ranks) -> Any:
    rows = count_rows(batch)
    own = shard(0, rows, group.rank, group.size)
    return slice_rows(tuple(batch) if isinstance(batch, list) else batch, own)


def slice_rows(batch: Any, rows: slice) -> Any:
    """Some rows of a batch. An item without one row for each sample, such as a shared mask, is left whole."""
    count = count_rows(batch)
    return map_arrays(lambda item: item[rows] if getattr(item, "shape", ())[:1] == (count,) else item, batch)
