"""Running neighbouring layers as one stage, on the tuned backends. It changes the time, and not the result.

Only the library's own classes are fused: a subclass, a wrapper other than `LR`, or a layer that is being watched runs
by itself. In each stage only the first layer has parameters, so its gradients go under that layer's name.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from minigrad.backend.arrays import Array
from minigrad.backend.choice import get_backend
from minigrad.module import Module
from minigrad.nn.activations import GELU, ReLU, Sigmoid, SiLU, Tanh
from minigrad.nn.batch_norm import BatchNorm, BatchNorm1d, BatchNorm2d, BatchNorm3d
from minigrad.nn.linear import Linear, LinearTrace
from minigrad.nn.parts import affine_grads, as_gradient
from minigrad.nn.pool import MaxPool, MaxPool1d, MaxPool2d, MaxPool3d
from minigrad.nn.wrappers import LR
from minigrad.ops import fused as ops
from minigrad.parameter import data_of
from minigrad.trees import Grads

_ACTIVATIONS: dict[type | None, str] = {ReLU: "relu", Sigmoid: "sigmoid", Tanh: "tanh", GELU: "gelu", SiLU: "silu"}
_POOL_AFTER: dict[type | None, type] = {BatchNorm1d: MaxPool1d, BatchNorm2d: MaxPool2d, BatchNorm3d: MaxPool3d}


class LinearActivationTrace(NamedTuple):
    linear: LinearTrace
    kept: Array  # the activation's output, or its input where the derivative needs that
    activation: str


class LinearActivation(NamedTuple):
    linear: Linear
    activation: Module

    def forward(self, x: Array) -> Array:
        return self.traced_forward(x)[0]

    def traced_forward(self, x: Array) -> tuple[Array, LinearActivationTrace]:
        linear, activation = self
        name = "gelu_tanh" if getattr(activation, "approximate", "") == "tanh" else _ACTIVATIONS[type(activation)]
        x = linear._input(x)
        y, kept = ops.linear_activation(x, linear.weight.data, data_of(linear.bias), name)
        return y, LinearActivationTrace(LinearTrace(x), kept, name)

    def backprop(self, trace: LinearActivationTrace, dy: Array) -> tuple[Array | None, Grads]:
        return self.linear.backprop(trace.linear, self._through_activation(trace, dy))

    def backprop_params(self, trace: LinearActivationTrace, dy: Array) -> Grads:
        return self.linear.backprop_params(trace.linear, self._through_activation(trace, dy))

    def _through_activation(self, trace: LinearActivationTrace, dy: Array) -> Array:
        return ops.ACTIVATIONS[trace.activation][1](as_gradient(self.activation, dy, trace.kept), trace.kept)


class NormReLUTrace(NamedTuple):
    y: Array
    winner: Array | None  # None without pooling
    x: Array
    mean: Array
    inverse_std: Array
    from_batch: bool


class NormReLU(NamedTuple):
    norm: BatchNorm
    relu: ReLU
    pool: MaxPool | None = None

    def forward(self, x: Array) -> Array:
        return self._run(x, training=False)[0]

    def traced_forward(self, x: Array) -> tuple[Array, NormReLUTrace]:
        return self._run(x, training=True)

    def backprop(self, trace: NormReLUTrace, dy: Array) -> tuple[Array, Grads]:
        y, winner, x, mean, inverse_std, from_batch = trace
        dy = as_gradient(self.pool or self.relu, dy, y)
        kept = (x, mean, inverse_std, data_of(self.norm.weight), from_batch)
        if self.pool is None or winner is None:
            dx, dweight, dbias = ops.batch_norm_relu_backward(dy, y, *kept)
        else:
            dx, dweight, dbias = ops.batch_norm_relu_pool_backward(dy, y, winner, *kept, self.pool._geometry(x.shape))
        return dx, affine_grads(self.norm, dweight, dbias)

    def backprop_params(self, trace: NormReLUTrace, dy: Array) -> Grads:
        return self.backprop(trace, dy)[1]

    def _run(self, x: Array, training: bool) -> tuple[Array, NormReLUTrace]:
        norm, _, pool = self
        x = norm._input(x)
        window = None if pool is None else pool._geometry(pool._input(x).shape)
        settled = norm.track_running_stats and not training
        mean, inverse_std, from_batch = norm._running_statistics() if settled else norm._statistics(x)
        inputs = (x, mean, inverse_std, data_of(norm.weight), data_of(norm.bias))
        y, winner = (
            (ops.batch_norm_relu(*inputs), None) if window is None else ops.batch_norm_relu_pool(*inputs, window)
        )
        return y, NormReLUTrace(y, winner, x, mean, inverse_std, from_batch)


def stages(layers: dict[str, Module]) -> dict[str, Any]:
    """What to run in turn, by name: layers, and fused runs of them, which have a layer's four methods."""
    if get_backend() == "numpy":
        return layers
    names, bare = list(layers), []
    kinds: list[type | None] = []
    for layer in layers.values():
        while type(layer) is LR and not _shadowed(layer):
            layer = layer.module
        bare.append(layer)
        kinds.append(None if _shadowed(layer) else type(layer))
    found: dict[str, Any] = {}
    for start, stop, fused in _runs(tuple(kinds)):
        found[names[start]] = fused(*bare[start:stop]) if fused else layers[names[start]]
    return found


def _shadowed(layer: Module) -> bool:
    own = layer.__dict__
    return "traced_forward" in own or "forward" in own or "backprop" in own


@lru_cache(maxsize=256)
def _runs(kinds: tuple[type | None, ...]) -> list[tuple[int, int, type | None]]:
    runs: list[tuple[int, int, type | None]] = []
    start = 0
    while start < len(kinds):
        first, second, third = (*kinds[start : start + 3], None, None)[:3]
        if first is Linear and second in _ACTIVATIONS:
            runs.append((start, start + 2, LinearActivation))
        elif first in _POOL_AFTER and second is ReLU:
            runs.append((start, start + 2 + (third is _POOL_AFTER[first]), NormReLU))
        else:
            runs.append((start, start + 1, None))
        start = runs[-1][1]
    return runs
