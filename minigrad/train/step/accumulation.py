"""Adding up the gradients of several batches, and of several ranks, so that they equal one large batch's."""

from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, beside, on_gpu, to_numpy
from minigrad.core.module import Module, walk
from minigrad.core.parameter import Buffer, Parameter
from minigrad.core.trees import Grads, flatten, unflatten
from minigrad.errors import StateError
from minigrad.metrics.running import as_float64
from minigrad.ops.softmax import reciprocal
from minigrad.train.distributed import ProcessGroup
from minigrad.train.step.functions import TrainOutput


class Accumulator:
    """Σ denominator · gradient over the batches of one update, and Σ denominator to divide it by.

    A loss that is itself a sum (`summed`) needs neither the weighting nor the division.
    """

    def __init__(self, summed: bool) -> None:
        self.summed = summed
        self.grads: dict[str, Array] = {}
        self.loss: Any = 0.0
        self.weight: Any = 0.0
        self.rows = 0

    def add(self, out: TrainOutput[Any], rows: int) -> None:
        weight = 1.0 if self.summed else as_float64(rows if out.denominator is None else out.denominator)
        for path, grad in flatten(out.grads).items():
            share = grad * _factor(weight, grad)
            if path in self.grads:
                self.grads[path] += share
            else:
                self.grads[path] = share
        self.loss = self.loss + as_float64(out.loss) * weight
        self.weight = self.weight + weight
        self.rows += rows

    def mean(self) -> tuple[Grads, Any]:
        """The gradients and the loss. The sums are divided in place, so call it once."""
        if self.summed:
            return unflatten(self.grads), self.loss
        scale = reciprocal(self.weight, self.weight)
        for path, grad in self.grads.items():
            self.grads[path] *= _factor(scale, grad)
        return unflatten(self.grads), self.loss * scale


def _factor(scale: Any, grad: Array) -> Any:
    """`scale` in a form that keeps the gradient's dtype: a float64 scalar on the GPU would promote it."""
    return scale.astype(grad.dtype) if on_gpu(scale) else scale


class GradientReducer:
    """Sums the accumulators of all ranks, in three messages: a header, the gradients, the running statistics."""

    def __init__(self, model: Module, group: ProcessGroup) -> None:
        self.group = group
        self.parameters = {path: member for path, member in walk(model) if isinstance(member, Parameter)}

    def combine(self, sums: Accumulator, buffers: list[Buffer], before: list[Array]) -> None:
        for path, grad in sums.grads.items():
            if path not in self.parameters or grad.shape != self.parameters[path].shape:
                raise StateError(f"The gradient {path!r} of shape {grad.shape} fits no parameter of the model.")
        # A rank with no rows has no gradients, so the ranks first agree on which there are.
        present = [path in sums.grads for path in self.parameters]
        moved = [not (buffer.data == old).all() for buffer, old in zip(buffers, before, strict=True)]
        header = self.group.all_reduce(np.array([float(sums.loss), float(sums.weight), sums.rows, *present, *moved]))
        share = sums.rows / max(header[2], 1)
        sums.loss, sums.weight, sums.rows = float(header[0]), float(header[1]), int(header[2])

        wanted = {path: p.data for (path, p), flag in zip(self.parameters.items(), header[3:], strict=False) if flag}
        own = [to_numpy(sums.grads.get(path, 0)) for path in wanted]
        sums.grads = dict(zip(wanted, self._sums(own, list(wanted.values())), strict=True))

        flags = header[3 + len(present) :]
        self._average([(buffer, old) for buffer, old, flag in zip(buffers, before, flags, strict=True) if flag], share)

    def _average(self, moved: list[tuple[Buffer, Array]], share: float) -> None:
        """Move each buffer by the mean of what the ranks moved it, weighted by their rows."""
        changes = [(to_numpy(buffer.data).astype(np.float64) - to_numpy(old)) * share for buffer, old in moved]
        for (buffer, old), change in zip(moved, self._sums(changes, changes), strict=True):
            new = to_numpy(old) + change
            buffer.data[...] = beside(new if old.dtype.kind == "f" else np.rint(new), old)

    def _sums(self, arrays: list[Array], templates: list[Array]) -> list[Array]:
        """The sums over all ranks, shaped and placed as `templates`. They travel as one flat array on the host."""
        if not templates:
            return []
        flat = np.empty(sum(like.size for like in templates), np.result_type(*{like.dtype for like in templates}))
        pieces = np.split(flat, np.cumsum([like.size for like in templates[:-1]], dtype=np.int64))
        views = [piece.reshape(like.shape) for piece, like in zip(pieces, templates, strict=True)]
        for view, array in zip(views, arrays, strict=True):
            view[...] = array
        self.group.all_reduce(flat)
        return [beside(view, like).astype(like.dtype, copy=False) for view, like in zip(views, templates, strict=True)]
