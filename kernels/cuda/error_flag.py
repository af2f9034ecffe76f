"""The error flag on the device, behind `minigrad.backend.faults`: four integers, laid out in error_flag.cuh."""

import threading

import cupy
import numpy as np

from .launcher import FLOAT32, THREADS, Array, Grid, Source, each

SOURCE = Source("error_flag.cu")
KINDS = (None, "label", "loss")

_own = threading.local()  # a fault in one thread's training must not halt another's


def flag() -> Array:
    """This thread's error flag."""
    if not hasattr(_own, "flag"):
        _own.flag = cupy.zeros(4, np.int64)
    return _own.flag


def is_set() -> Array:
    """Whether the flag is set, as a 0-d array on the device."""
    return flag()[0] != 0


def take() -> tuple[str | None, int, int, int] | None:
    """Wait for the device, and clear the flag. Returns its kind, step, index and size."""
    if not hasattr(_own, "flag"):
        return None
    kind, step, index, size = flag().get().tolist()
    if not kind:
        return None
    flag().fill(0)
    return KINDS[kind], step, index, size


def watch_indices(indices: Array, size: int, ignore_index: int | None, step: int) -> int | Array:
    """Flag an index that is out of range, and count those that are not ignored."""
    arguments = indices.astype(np.int64, copy=False), indices.size, size
    if ignore_index is None:
        SOURCE.launch("watch_indices", each(indices.size), *arguments, 0, None, step, flag())
        return indices.size
    kept = cupy.empty((), np.int64)
    SOURCE.launch("watch_indices", Grid((1,), (THREADS,)), *arguments, ignore_index, kept, step, flag())
    return kept


def watch_loss(value: Array, step: int) -> None:
    """Flag a loss that is not finite."""
    losses = (value, None) if value.dtype == FLOAT32 else (None, value.astype(np.float64, copy=False))
    SOURCE.launch("watch_loss", each(value.size), *losses, value.size, step, flag())
