"""Ids: their range check, and the rows of a table that they pick.

Backward, each task owns a slice of the table and reads all the ids, so no two threads add to one row, and a
repeated id is summed in the same order on every run.
"""

import numpy as np

from .layout import dense, expect, replaces_op
from .runtime.capture import on_host
from .runtime.launch import Task, kernel, share, tasks_for
from .runtime.memory import INT64, Array, empty
from .runtime.pointers import Floats, Indices
from .simd.copying import add_to, clear, copy


@kernel
def _count(task: Task, ids: Indices, count: int, size: int, ignore_index: int, kept: Indices) -> None:
    """How many ids are not ignored, or −1 if one of those is out of range."""
    found, outside = 0, False
    for i in range(count):
        counts = ids[i] != ignore_index
        found += counts
        outside |= counts & ((ids[i] < 0) | (ids[i] >= size))
    kept[0] = -1 if outside else found


@replaces_op
def check_indices(indices: Array, size: int, ignore_index: int | None) -> int:
    indices, result = dense(indices, None, INT64), np.empty(1, INT64)
    # With none to ignore, 0 stands in: ignoring an id that is in range lets no wrong one through.
    _count(1, indices, indices.size, size, ignore_index or 0, result)
    expect(size >= 1)
    return on_host(_counted, result, indices.size if ignore_index is None else None)


def _counted(result: Array, size: int | None) -> int:
    kept = result.item()
    expect(kept >= 0)
    return kept if size is None else size


@kernel
def _pick(task: Task, ids: Indices, count: int, size: int, weight: Floats, y: Floats) -> None:
    start, stop = share(task, count)
    for i in range(start, stop):
        copy(weight + ids[i] * size, y + i * size, size)


@replaces_op
def embedding(weight: Array, ids: Array) -> Array:
    weight, ids = dense(weight), dense(ids, None, INT64)
    expect(weight.ndim == 2)
    check_indices(ids, len(weight), None)
    y = empty((*ids.shape, weight.shape[1]))
    _pick(tasks_for(y.size), ids, ids.size, weight.shape[1], weight, y)
    return y


@kernel
def _scatter(task: Task, ids: Indices, count: int, size: int, rows: int, dy: Floats, dweight: Floats) -> None:
    start, stop = share(task, rows)
    clear(dweight + start * size, (stop - start) * size)
    for i in range(count):
        if start <= ids[i] < stop:
            add_to(dweight + ids[i] * size, dy + i * size, size)


@replaces_op
def embedding_backward(dy: Array, ids: Array, num_embeddings: int) -> Array:
    dy = dense(dy)
    expect(dy.ndim)
    ids, size = dense(ids, dy.shape[:-1], INT64), dy.shape[-1]
    check_indices(ids, num_embeddings, None)
    dweight = empty((num_embeddings, size))
    _scatter(tasks_for(dy.size + dweight.size), ids, ids.size, size, num_embeddings, dy, dweight)
    return dweight
