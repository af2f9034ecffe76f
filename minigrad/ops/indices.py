"""The range check of class labels and ids. NumPy would read −1 as the last row, and a kernel reads anywhere."""

from typing import Any

from minigrad.backend.arrays import Array
from minigrad.backend.faults import watch_indices
from minigrad.errors import LabelError
from minigrad.ops.op import op


@op(differentiable=False)
def check_indices(indices: Array, size: int, ignore_index: int | None) -> int | Array:
    """Refuse any of the int64 `indices` outside [0, size) but `ignore_index`, and count those not ignored."""
    kept = indices if ignore_index is None else indices[indices != ignore_index]
    outside = (kept < 0) | (kept >= size)
    if outside.any():
        kind, ignored = ("Id", "") if ignore_index is None else ("Label", f", or {ignore_index} to be ignored")
        raise LabelError(f"{kind} {int(kept[outside][0])} is out of range: it must be from 0 to {size - 1}{ignored}.")
    return kept.size


@check_indices.kernel("cuda")
def _without_waiting(indices: Array, size: int, ignore_index: int | None) -> Any:
    """A training step on a GPU sets an error flag on the device instead, and counts into a 0-d array."""
    count = watch_indices(indices, size, ignore_index)
    return NotImplemented if count is None else count
