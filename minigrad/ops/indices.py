"""The range check of class labels and ids. NumPy would read −1 as the last row, and a kernel reads anywhere."""

from minigrad.backend.arrays import Array
from minigrad.backend.dispatch import op
from minigrad.backend.faults import watch_indices
from minigrad.errors import LabelError


@op
def check_indices(indices: Array, size: int, ignore_index: int | None) -> int | Array:
    """Refuse any of the int64 `indices` outside [0, size) but `ignore_index`, and count those that are not ignored.

    A training step on a GPU does not wait for the answer: it leaves a note on the device, and counts into a 0-d array.
    """
    if (count := watch_indices(indices, size, ignore_index)) is not None:
        return count
    kept = indices if ignore_index is None else indices[indices != ignore_index]
    outside = (kept < 0) | (kept >= size)
    if outside.any():
        kind, ignored = ("Id", "") if ignore_index is None else ("Label", f", or {ignore_index} to be ignored")
        raise LabelError(f"{kind} {int(kept[outside][0])} is out of range: it must be from 0 to {size - 1}{ignored}.")
    return kept.size
