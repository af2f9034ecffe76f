"""From a recurrent layer's outputs to one vector for each sequence."""

from typing import Any, NamedTuple

import numpy as np

from minigrad.backend.arrays import Array, xp
from minigrad.core.checks import as_lengths, as_sequence, repack, shape_error, tuple_size, unpack
from minigrad.core.printing import layer_error
from minigrad.core.trees import Grads
from minigrad.errors import InputTypeError
from minigrad.nn.parts import Deterministic, as_gradient
from minigrad.ops.indexing import gather, getitem_backward


class LastStepTrace(NamedTuple):
    shape: tuple[int, ...]  # (B, T, C)
    lengths: Array | None
    tuple_size: int
    like: Array  # empty: it only remembers the dtype and the device


class LastStep(Deterministic):
    """Keep the step that has seen the whole sequence: x or (x, lengths), with x (B, T, C), gives (B, C).

        y[b] = x[b, length − 1]             dx = dy at that step, and 0 elsewhere

    With `bidirectional`, the second half of the features was read backwards, so it is taken from step 0.
    """

    def __init__(self, bidirectional: bool = False) -> None:
        self.bidirectional = bidirectional

    def traced_forward(self, x: Any) -> tuple[Array, LastStepTrace]:
        steps, lengths = unpack(self, x, (1, 2), "x or (x, lengths)")
        if isinstance(lengths, tuple) or getattr(lengths, "ndim", 1) == 3:
            raise layer_error(InputTypeError, self, "got (outputs, state). Pass it outputs, or (outputs, lengths).")
        steps = as_sequence(self, steps, None)
        if steps.shape[1] == 0:
            raise shape_error(self, "at least one step", steps.shape)
        if self.bidirectional and steps.shape[2] % 2:
            raise shape_error(self, "an even number of features, half for each direction", steps.shape)
        lengths = as_lengths(self, lengths, steps, least=1)
        trace = LastStepTrace(steps.shape, lengths, tuple_size(x), xp(steps).empty(0, steps.dtype))
        last = steps[:, -1] if lengths is None else gather(steps, _last_steps(trace), 1)[:, 0]
        half = steps.shape[2] // 2
        return np.concatenate([last[:, :half], steps[:, 0, half:]], 1) if self.bidirectional else last.copy(), trace

    def backprop(self, trace: LastStepTrace, dy: Array) -> tuple[Any, Grads]:
        dy = as_gradient(self, dy, trace.like, trace.shape[::2])
        (batch, steps, channels), lengths = trace.shape, trace.lengths
        half = channels // 2 if self.bidirectional else channels
        last = (slice(None), -1) if lengths is None else (xp(dy).arange(batch), lengths - 1)
        dx = getitem_backward(dy[:, :half], (batch, steps, half), *last)
        if self.bidirectional:
            dx = np.concatenate([dx, getitem_backward(dy[:, half:], (batch, steps, half), slice(None), 0)], 2)
        return repack(trace.tuple_size, dx), {}


def _last_steps(trace: LastStepTrace) -> Array:
    """(B, 1, C): for each feature of each row, the step that it is taken from."""
    assert trace.lengths is not None
    return np.broadcast_to(trace.lengths[:, None, None] - 1, (trace.shape[0], 1, trace.shape[2]))
