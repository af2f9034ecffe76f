"""The note on the device behind `minigrad.backend.faults`: four integers, laid out in notes.cuh."""

import threading

import cupy
import numpy as np

from .launcher import FLOAT32, THREADS, Array, Grid, Source, each

SOURCE = Source("notes.cu")
KINDS = (None, "label", "loss")

_own = threading.local()  # a fault in one thread's training must not halt another's


def note() -> Array:
    """This thread's note."""
    if not hasattr(_own, "note"):
        _own.note = cupy.zeros(4, np.int64)
    return _own.note


def raised() -> Array:
    """Whether there is a note, as a 0-d array on the device."""
    return note()[0] != 0


def take() -> tuple[str | None, int, int, int] | None:
    """Wait for the device, and clear the note. Returns its kind, step, index and size."""
    if not hasattr(_own, "note"):
        return None
    kind, step, index, size = note().get().tolist()
    if not kind:
        return None
    note().fill(0)
    return KINDS[kind], step, index, size


def watch_indices(indices: Array, size: int, ignore_index: int | None, step: int) -> int | Array:
    """Note an index that is out of range, and count those that are not ignored."""
    arguments = indices.astype(np.int64, copy=False), indices.size, size
    if ignore_index is None:
        SOURCE.launch("watch_indices", each(indices.size), *arguments, 0, None, step, note())
        return indices.size
    kept = cupy.empty((), np.int64)
    SOURCE.launch("watch_indices", Grid((1,), (THREADS,)), *arguments, ignore_index, kept, step, note())
    return kept


def watch_loss(value: Array, step: int) -> None:
    """Note a loss that is not finite."""
    if value.dtype != FLOAT32:
        value = (value - value).astype(FLOAT32)  # 0 or NaN; a plain cast could overflow
    SOURCE.launch("watch_loss", each(value.size), value, value.size, step, note())
