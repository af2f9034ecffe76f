"""Noticing that an array was rewritten between a forward pass and the backward pass that needs it.

Nothing is copied or made read-only. A fingerprint is taken, and compared later: all of a small array, and a sample of
a large one. Reading a GPU's array would mean waiting for it, so there the trace gets a copy instead.
"""

from contextvars import ContextVar
from typing import Any
from weakref import ref

import numpy as np

from minigrad.backend import faults
from minigrad.backend.arrays import on_gpu, xp
from minigrad.core.trees import leaves, map_leaves
from minigrad.errors import StateError

WHOLE = 8192  # bytes, up to which a fingerprint is the whole array
SAMPLES = 127
MOST_TRACES = 256

inside = ContextVar("inside", default=False)  # whether a module's method is running: only the outermost is checked
watched: dict[int, Any] = {}  # by the id of a trace: weak references to its x and y, with their fingerprints


def fingerprint(array: Any) -> bytes:
    """Of a large array: entries spread over all of it, and the first row, which tells one-hot batches apart."""
    if array.nbytes <= WHOLE:
        return array.tobytes()
    first_row = array[(0,) * (array.ndim - 1)][:1024]
    return array.flat[:: array.size // SAMPLES | 1].tobytes() + first_row.tobytes()


def watch(x: Any, y: Any, trace: Any) -> Any:
    """Note the arrays that the caller of `traced_forward` can still reach. Returns the trace."""
    arrays = [x, y] if type(x) is type(y) is np.ndarray else leaves((x, y))
    on_device = [array for array in arrays if on_gpu(array)]
    if on_device and not faults.is_deferring():  # the Learner goes back through a trace at once
        reached = {id(kept) for kept in leaves(trace) if on_gpu(kept) and _overlaps(kept, on_device)}
        trace = map_leaves(lambda kept: kept.copy() if id(kept) in reached else kept, trace) if reached else trace
    if len(watched) > MOST_TRACES:
        watched.clear()
    watched[id(trace)] = [(ref(array), fingerprint(array)) for array in arrays if type(array) is np.ndarray]
    return trace


def check(module: object, trace: Any, array: Any, before: bytes) -> None:
    """Refuse a trace that holds `array`, if that has changed."""
    if array is None or fingerprint(array) == before:
        return
    if any(type(kept) is np.ndarray and _overlaps(kept, [array]) for kept in leaves(trace)):
        raise StateError(
            f"The input or the output of {type(module).__name__}'s `traced_forward`, of shape {array.shape}, was "
            "changed in place before `backprop`, which needs it. For `y -= t` write `dy = y - t`, and refill an input "
            "only after `backprop`."
        )


def _overlaps(kept: Any, arrays: list[Any]) -> bool:
    return any(kept is array or xp(kept).may_share_memory(kept, array) for array in arrays)
