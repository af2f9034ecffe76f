"""Running neighbouring layers as one stage, on the tuned backends. It changes the time, and not the result.

Only the library's own classes are fused: a subclass, a wrapper other than `LR`, or a layer that is being watched runs
by itself. In each stage only the first layer has parameters, so its gradients go under that layer's name.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from minigrad.backend.arrays import Array
from minigrad.core.module import Module
from minigrad.core.operand import recorder
from minigrad.core.parameter import data_of
from minigrad.core.trees import Grads
from minigrad.nn.activations import GELU, Activation, ReLU, Sigmoid, SiLU, Tanh
from minigrad.nn.batch_norm import BatchNorm, BatchNorm1d, BatchNorm2d, BatchNorm3d
from minigrad.nn.linear import Linear
from minigrad.nn.parts import affine_grads, as_gradient
from minigrad.nn.pool import MaxPool, MaxPool1d, MaxPool2d, MaxPool3d
from minigrad.nn.wrappers import LR
from minigrad.ops import fused as ops

_ACTIVATIONS: set[type | None] = {ReLU, Sigmoid, Tanh, GELU, SiLU}
_POOL_AFTER: dict[type | None, type] = {BatchNorm1d: MaxPool1d, BatchNorm2d: MaxPool2d, BatchNorm3d: MaxPool3d}
_METHODS = frozenset({"forward", "traced_forward", "backprop"})  # a watched layer has these as attributes of its own


class LinearActivationTrace(NamedTuple):
    x: Array
    kept: Array  # the activation's output, or its input where the derivative needs that
    activation: str


class LinearActivation(NamedTuple):
    linear: Linear
    activation: Activation

    def forward(self, x: Array) -> Array:
        return self.traced_forward(x)[0]

    def traced_forward(self, x: Array) -> tuple[Array, LinearActivationTrace]:
        linear, activation = self
        name = activation._op.name
        x = linear._input(x)
        y, kept = ops.linear_activation(x, linear.weight.data, data_of(linear.bias), name)
        return y, LinearActivationTrace(x, kept, name)

    def backprop(self, trace: LinearActivationTrace, dy: Array, need_dx: bool = True) -> tuple[Array | None, Grads]:
        (linear, activation), (x, kept, name) = self, trace
        dy = as_gradient(activation, dy, kept)
        dx, dweight, dbias = ops.linear_activation_backward(dy, kept, x, linear.weight.data, name, need_dx)
        return dx, {"weight": dweight} if linear.bias is None else {"weight": dweight, "bias": dbias}

    def backprop_params(self, trace: LinearActivationTrace, dy: Array) -> Grads:
        return self.backprop(trace, dy, False)[1]


class NormReLUTrace(NamedTuple):
    y: Array
    winner: Array | None  # None without pooling
    x: Array
    mean: Array
    inverse_std: Array
    from_batch: bool
    pool: Any = None  # the trace of a pool that ran by itself


class NormReLU(NamedTuple):
    norm: BatchNorm
    relu: ReLU
    pool: MaxPool | None = None

    def forward(self, x: Array) -> Array:
        return self._run(x, training=False)[0]

    def traced_forward(self, x: Array) -> tuple[Array, NormReLUTrace]:
        return self._run(x, training=True)

    def backprop(self, trace: NormReLUTrace, dy: Array) -> tuple[Array, Grads]:
        y, winner, x, mean, inverse_std, from_batch, pool_trace = trace
        if self.pool is not None and pool_trace is not None:
            dy, _ = self.pool.backprop(pool_trace, dy)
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
        norm, relu, pool = self
        x = norm._input(x)
        if pool is not None and x.ndim == 2:  # (B, C) to the norm, but one sample (C, L) to the pool
            y, trace = NormReLU(norm, relu)._run(x, training)
            y, pool_trace = pool.traced_forward(y)
            return y, trace._replace(pool=pool_trace)
        window = None if pool is None else pool._geometry(pool._input(x).shape)
        settled = norm.track_running_stats and not training
        mean, inverse_std, from_batch = norm._running_statistics() if settled else norm._statistics(x)
        inputs = (x, mean, inverse_std, data_of(norm.weight), data_of(norm.bias))
        y, winner = (
            (ops.batch_norm_relu(*inputs), None) if window is None else ops.batch_norm_relu_pool(*inputs, window)
        )
        return y, NormReLUTrace(y, winner, x, mean, inverse_std, from_batch)


def fuse(layers: dict[str, Module]) -> dict[str, Any]:
    """What to run in turn, by name: layers, and fused runs of them, which have a layer's four methods."""
    if (tape := recorder.get()) is not None and not tape.fuses:
        return layers
    bare = list(layers.values())
    kinds: tuple[Any, ...] = tuple(map(type, bare))
    if LR in kinds or not all(map(_METHODS.isdisjoint, map(vars, bare))):
        bare = list(map(_unwrapped, bare))
        kinds = tuple(type(layer) if _METHODS.isdisjoint(vars(layer)) else None for layer in bare)
    found: dict[str, Any] = {}
    for name, run, fused in _runs(tuple(layers), kinds):
        found[name] = fused(*bare[run]) if fused else layers[name]
    return found


def _unwrapped(layer: Module) -> Module:
    while type(layer) is LR and _METHODS.isdisjoint(vars(layer)):
        layer = layer.module
    return layer


@lru_cache(maxsize=256)
def _runs(names: tuple[str, ...], kinds: tuple[type | None, ...]) -> list[tuple[str, slice, type | None]]:
    runs: list[tuple[str, slice, type | None]] = []
    start = 0
    while start < len(kinds):
        first, second, third = (*kinds[start : start + 3], None, None)[:3]
        if first is Linear and second in _ACTIVATIONS:
            runs.append((names[start], slice(start, start + 2), LinearActivation))
        elif first in _POOL_AFTER and second is ReLU:
            runs.append((names[start], slice(start, start + 2 + (third is _POOL_AFTER[first])), NormReLU))
        else:
            runs.append((names[start], slice(start, start + 1), None))
        start = runs[-1][1].stop
    return runs
