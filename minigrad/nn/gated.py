"""Layers in which one set of features decides how much of another gets through."""

from typing import Any, NamedTuple

from minigrad.backend.arrays import Array, as_features
from minigrad.core.arguments import axis_number, child_module, whole_number
from minigrad.core.checks import find_axis, shape_error
from minigrad.core.module import Module
from minigrad.core.trees import Grads
from minigrad.nn.activations import Sigmoid
from minigrad.nn.elementwise import Swish
from minigrad.nn.linear import Linear
from minigrad.nn.parts import Deterministic, InputTrace, as_gradient
from minigrad.ops.gates import glu, glu_backward
from minigrad.ops.linear import add


class GLU(Deterministic):
    """Cut x in two along `dim`, and let the second half b gate the first half a.

    y = a · σ(b)                        da = dy · σ(b)
                                        db = dy · a · σ(b) · (1 − σ(b))
    """

    def __init__(self, dim: int = -1) -> None:
        self.dim = axis_number(self, "dim", dim)

    def traced_forward(self, x: Array) -> tuple[Array, InputTrace]:
        x = as_features(x)
        if x.shape[find_axis(self, self.dim, x)] % 2:
            raise shape_error(self, f"an even size along axis {self.dim}, to cut in two", x.shape)
        return glu(x, self.dim % x.ndim), InputTrace(x)

    def backprop(self, trace: InputTrace, dy: Array) -> tuple[Array, Grads]:
        axis, shape = self.dim % trace.x.ndim, list(trace.x.shape)
        shape[axis] //= 2
        return glu_backward(as_gradient(self, dy, trace.x, tuple(shape)), trace.x, axis), {}


class GatedTrace(NamedTuple):
    opening: Array  # (..., out_features): the activated gate
    signal: Array  # (..., out_features)
    layers: dict[str, Any]  # each child's own trace, by its name


class Gated(Module):
    """Two Linear projections of x, of which one, activated, scales the other. The default activation is Sigmoid.

    y = activation(gate(x)) · signal(x)         dopening = dy · signal(x)
                                                dsignal = dy · activation(gate(x))
    """

    def __init__(
        self, in_features: int, out_features: int, activation: Module | None = None, bias: bool = True
    ) -> None:
        self.in_features = whole_number(self, "in_features", in_features)
        self.out_features = whole_number(self, "out_features", out_features)
        self.gate: Module = Linear(in_features, out_features, bias)
        self.signal: Module = Linear(in_features, out_features, bias)
        self.activation = Sigmoid() if activation is None else child_module(self, activation)

    def forward(self, x: Array) -> Array:
        return self._product(self.activation.forward(self.gate.forward(x)), self.signal.forward(x))

    def traced_forward(self, x: Array) -> tuple[Array, GatedTrace]:
        traces: dict[str, Any] = {}
        gate, traces["gate"] = self.gate.traced_forward(x)
        signal, traces["signal"] = self.signal.traced_forward(x)
        opening, traces["activation"] = self.activation.traced_forward(gate)
        return self._product(opening, signal), GatedTrace(opening, signal, traces)

    def backprop(self, trace: GatedTrace, dy: Array) -> tuple[Array, Grads]:
        dy, grads = as_gradient(self, dy, trace.signal), {}
        dgate, grads["activation"] = self.activation.backprop(trace.layers["activation"], dy * trace.signal)
        through_gate, grads["gate"] = self.gate.backprop(trace.layers["gate"], dgate)
        through_signal, grads["signal"] = self.signal.backprop(trace.layers["signal"], dy * trace.opening)
        return add(through_gate, through_signal), {name: found for name, found in grads.items() if found}

    def _product(self, opening: Array, signal: Array) -> Array:
        if opening.shape != signal.shape:
            raise shape_error(self, f"an activation that keeps the shape {signal.shape}", opening.shape)
        return opening * signal


class SwiGLU(Gated):
    """`Gated` with a `Swish` activation: the feed-forward part of many recent transformers."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__(in_features, out_features, Swish(whole_number(self, "out_features", out_features)), bias)
