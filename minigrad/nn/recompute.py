"""Activation checkpointing: spend a second forward pass to save memory."""

from collections.abc import Callable
from contextvars import Context, copy_context
from typing import Any, NamedTuple

from minigrad.core.inspection import Snapshot
from minigrad.core.trees import Grads
from minigrad.nn.wrappers import Wrapper


class RecomputeTrace(NamedTuple):
    """All that the first pass depended on, apart from the parameters."""

    x: Any
    snapshot: Snapshot
    context: Context  # which modules were training


class Recompute(Wrapper):
    """Keep only the module's input, and run it again in `backprop` for its trace. The gradients are the same.

    The second pass starts from the random stream and the buffers that the first one found, and works on copies of
    them. So it draws the same dropout masks, and running statistics advance once.
    """

    def traced_forward(self, x: Any) -> tuple[Any, RecomputeTrace]:
        trace = RecomputeTrace(x, Snapshot(self.module.buffers().values()), copy_context())
        return self.module.traced_forward(x)[0], trace

    def backprop(self, trace: RecomputeTrace, dy: Any) -> tuple[Any, Grads]:
        return trace.context.copy().run(self._replay, trace, self.module.backprop, dy)

    def backprop_params(self, trace: RecomputeTrace, dy: Any) -> Grads:
        return trace.context.copy().run(self._replay, trace, self.module.backprop_params, dy)

    def _replay(self, trace: RecomputeTrace, backward: Callable[[Any, Any], Any], dy: Any) -> Any:
        with trace.snapshot.replay():
            return backward(self.module.traced_forward(trace.x)[1], dy)
