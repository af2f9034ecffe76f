"""The note that `fit` gives when a parameter gets no gradient."""

from contextlib import suppress
from typing import Any

from minigrad.core.inspection import Call, Snapshot, watch
from minigrad.core.module import Module
from minigrad.core.printing import heading
from minigrad.core.trees import Grads
from minigrad.nn.batch_norm import BatchTooSmallError
from minigrad.nn.mistakes import backprop_mistakes, without_gradient
from minigrad.train.step.functions import StepFunctions


def missing_gradient_note(model: Module, steps: StepFunctions, batch: Any, grads: Grads) -> str | None:
    """If the default step left a parameter out of `grads`, run it again, changing nothing, to find the cause."""
    if not steps.supervised or not without_gradient(model, grads):
        return None
    calls: list[Call] = []
    with Snapshot(model.buffers().values()).replay(), watch(model, calls.append), suppress(BatchTooSmallError):
        steps.train(model, batch)
    lines = [
        f"{f'Layer {call.path!r}, ' * bool(call.path)}{heading(call.module)}: {message}"
        for call, kind, message in backprop_mistakes(model, calls)
        if kind == "no gradient"
    ]
    if not lines:
        return None
    return " ".join(["Some parameters get no gradient.", *dict.fromkeys(lines), "To freeze a layer, use nn.Frozen."])
