"""What the Learner needs to know of batches, whether they come from a `data.Loader` or any other iterable."""

from collections.abc import Generator, Iterable, Mapping
from itertools import islice
from typing import Any

from minigrad.data.batch import map_arrays
from minigrad.data.loader import Loader
from minigrad.data.sources import Pass
from minigrad.errors import DataError, InputTypeError
from minigrad.train.distributed import World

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


def batches_of(source: Iterable[Any], world: World, epoch: int = 0, start: int = 0) -> Generator[Any, None, None]:
    """This rank's slice of each batch of an epoch, from batch number `start` on. Skips to there at once."""
    if isinstance(source, Loader):
        return source.batches(epoch, start, world.rank, world.size)
    batches = iter(source)
    if (skipped := sum(1 for _ in islice(batches, start))) < start:
        raise DataError(f"The run stopped after batch {start} of an epoch, but the data now has only {skipped}.")
    return (batch if world.size == 1 else _share(batch, world) for batch in batches)


def _share(batch: Any, world: World) -> Any:
    rows = count_rows(batch)
    mine = Pass(rows, 0, False, 0, world.rank, world.size).share(0, rows)
    return cut(tuple(batch) if isinstance(batch, list) else batch, mine)


def cut(batch: Any, rows: slice) -> Any:
    """Some rows of a batch. What has not one row for each sample, such as a mask for all of them, stays whole."""
    count = count_rows(batch)
    return map_arrays(lambda item: item[rows] if getattr(item, "shape", ())[:1] == (count,) else item, batch)


def arrays_in(value: Any) -> list[Any]:
    """Every array, and every NumPy scalar, in nested tuples, lists and dicts."""
    found, waiting = [], [value]
    while waiting:
        if hasattr(item := waiting.pop(), "dtype"):
            found.append(item)
        elif isinstance(item, _BRANCHES):
            waiting += item if isinstance(item, _SEQUENCES) else item.values()
    return found[::-1]
