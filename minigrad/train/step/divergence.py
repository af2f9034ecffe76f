"""Undoing a step whose loss or gradient is not finite, and finding the layer at which that began."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigrad import random
from minigrad.backend.arrays import Array, to_numpy
from minigrad.core.inspection import Call, watch
from minigrad.core.module import Module
from minigrad.core.printing import heading
from minigrad.core.trees import arrays_in
from minigrad.data.batch import arrays_of
from minigrad.errors import MinigradError
from minigrad.train.step.functions import TrainOutput


class DivergenceError(MinigradError, FloatingPointError):
    """A loss, gradient or weight that is not finite. `layer` is the path of the first layer at fault, if one was."""

    def __init__(self, message: str, step: int = 0, layer: str | None = None) -> None:
        super().__init__(message)
        self.step, self.layer = step, layer


class Cause(NamedTuple):
    text: str
    layer: str | None = None


class HeldBatch(NamedTuple):
    """What is needed to run a batch again."""

    step: int
    stream: random.State
    batch: Any


class DivergenceGuard:
    """Holds the batches that are not yet known to be good, and the buffers as they were before them.

    Skipping an update protects the weights. BatchNorm's running statistics, though, change in the forward pass.
    """

    def __init__(self, model: Module) -> None:
        self.buffers = list(model.buffers().values())
        self.before: list[Array] = []
        self.held: list[HeldBatch] = []

    def hold(self, step: int, batch: Any) -> None:
        if self.buffers and not self.held:
            self.before = self.copy_buffers()
        self.held.append(HeldBatch(step, random.get_state(), batch))

    def copy_buffers(self) -> list[Array]:
        return [buffer.data.copy() for buffer in self.buffers]

    def restore_buffers(self, copies: list[Array]) -> None:
        for buffer, copy in zip(self.buffers, copies, strict=True):
            buffer.data[...] = copy

    def investigate(self, model: Module, step: int, run: Callable[[Any], TrainOutput[Any] | None]) -> Cause | None:
        """Undo the held batches, and run those of `step` again, layer by layer."""
        held, self.held = self.held, []
        try:
            self.restore_buffers(self.before)
            causes = (_replay(model, batch, run) for batch in held if batch.step == step)
            return find_bad_weight(model) or next(filter(None, causes), None)
        finally:
            self.restore_buffers(self.before)


def find_bad_weight(model: Module) -> Cause | None:
    """The first parameter that is not finite, or buffer that is NaN. (A buffer may be a mask of infinities.)"""
    parameters = model.parameters()
    for path, owned in (parameters | model.buffers()).items():
        if (problem := _not_finite(owned.data)) and (problem == "NaN" or path in parameters):
            return Cause(f"The model's {path!r} already holds {problem}.", path.rpartition(".")[0])
    return None


def _replay(model: Module, held: HeldBatch, run: Callable[[Any], TrainOutput[Any] | None]) -> Cause | None:
    firsts: dict[tuple[bool, str], Call] = {}

    def listen(call: Call) -> None:
        made = call.result[0] if call.method == "traced_forward" else call.result
        given = {id(array) for array in arrays_in(call.args)}  # a mask of −inf may be passed through unchanged
        if problem := _not_finite([array for array in arrays_in(made) if id(array) not in given]):
            firsts.setdefault((call.method == "backprop", problem), call)

    with watch(model, listen), random.replay(held.stream), np.errstate(all="ignore"):
        out = run(held.batch)
    if out is None or not _not_finite([to_numpy(out.loss), out.grads]):
        return None
    backward = not _not_finite(to_numpy(out.loss))
    found = [(problem, call) for (is_backward, problem), call in firsts.items() if is_backward == backward]
    where = "gradients" if backward else "output"
    sentences = [f"The first {problem} came from the {where} of {_name(call)}." for problem, call in found]
    if not found:
        sentences = ["It came from the gradient of the loss." if backward else "The layers' outputs are all finite."]
    if problem := _not_finite(arrays_of(held.batch)):
        sentences.append(f"The batch itself holds {problem}: check the data.")
    elif backward and found:
        sentences.append("The loss was finite, so look there for a function without a slope, such as a root of 0.")
    else:
        sentences.append("Try a lower learning rate, gradient clipping or inputs on a smaller scale.")
    return Cause(" ".join(sentences), found[0][1].path if found else None)


def _name(call: Call) -> str:
    return f"layer {call.path!r}, {heading(call.module)}" if call.path else heading(call.module)


def _not_finite(value: Any) -> str | None:
    """The word for what the arrays hold, "NaN" or "infinity". None if they are all finite."""
    arrays = [to_numpy(array) for array in arrays_in(value) if array.dtype.kind == "f"]
    bad = [array for array in arrays if not np.isfinite(array).all()]
    if not bad:
        return None
    return "NaN" if any(np.isnan(array).any() for array in bad) else "infinity"
