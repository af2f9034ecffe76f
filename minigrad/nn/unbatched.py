"""One sample without its batch axis. A layer's methods are written for batches; these decorators add the axis."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from minigrad.backend.arrays import as_features

F = TypeVar("F", bound=Callable[..., Any])


class UnbatchedTrace(NamedTuple):
    batch: Any  # the trace of a batch of one


def accepts_unbatched(traced_forward: F) -> F:
    """Let a layer with `rank` spatial axes take (C, *spatial) too."""

    @functools.wraps(traced_forward)
    def method(self: Any, x: Any) -> Any:
        x = x if hasattr(x, "ndim") else as_features(x, self.weight.data if hasattr(self, "weight") else None)
        # With other channels it is likelier a batch that lacks its channel axis, and the layer's error says so.
        if x.ndim != self.rank + 1 or len(x) != getattr(self, "in_channels", len(x)):
            return traced_forward(self, x)
        y, trace = traced_forward(self, x[None])
        return y[0], UnbatchedTrace(trace)

    return cast(F, method)


def follows_unbatched(backward: F) -> F:
    """The same for `backprop` or `backprop_params`."""

    @functools.wraps(backward)
    def method(self: Any, trace: Any, dy: Any) -> Any:
        if not isinstance(trace, UnbatchedTrace):
            return backward(self, trace, dy)
        result = backward(self, trace.batch, as_features(dy)[None])
        return (result[0][0], result[1]) if isinstance(result, tuple) else result

    return cast(F, method)
