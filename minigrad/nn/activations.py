"""Activations: layers without parameters that change each number by itself. `ops.activations` has the calculus."""

from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, as_features
from minigrad.core.arguments import one_of, real_number
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError
from minigrad.nn.parts import Deterministic, InputTrace, OutputTrace, as_gradient
from minigrad.ops import activations as ops
from minigrad.ops import gaussian
from minigrad.ops.arithmetic import UFUNCS
from minigrad.ops.op import Op


class Activation(Deterministic):
    """The layer of one op. Its trace is x or y: whichever the op's backward takes."""

    _op: Op

    def traced_forward(self, x: Array) -> tuple[Array, InputTrace | OutputTrace]:
        x = as_features(x)
        y = self._op(x, *self._settings())
        return y, OutputTrace(y) if "y" in self._op.backwards[0].keeps else InputTrace(x)

    def backprop(self, trace: InputTrace | OutputTrace, dy: Array) -> tuple[Array, Grads]:
        (kept,) = trace
        return self._op.backwards[0].function(as_gradient(self, dy, kept), kept, *self._settings()), {}

    def _settings(self) -> tuple[float, ...]:
        return ()


class InPlace(Activation):
    """Takes PyTorch's `inplace` and does nothing with it: no layer writes to its input."""

    def __init__(self, inplace: bool = False) -> None:
        pass


class ReLU(InPlace):
    """y = max(x, 0), and dx = dy where y > 0."""

    _op = ops.relu

    def traced_forward(self, x: Array) -> tuple[Array, OutputTrace]:
        y = ops.relu(as_features(x))
        return y, OutputTrace(y)

    def backprop(self, trace: Any, dy: Array) -> tuple[Array, Grads]:
        return ops.relu_backward(as_gradient(self, dy, trace.y), trace.y), {}


class Sigmoid(Activation):
    """y = σ(x) = 1 / (1 + e⁻ˣ), and dx = dy · y · (1 − y)."""

    _op = ops.sigmoid


class Tanh(Activation):
    """y = tanh x, and dx = dy · (1 − y²)."""

    _op = ops.tanh


class ReLU6(InPlace):
    """y = min(max(x, 0), 6), and dx = dy where 0 < y < 6."""

    _op = ops.relu6


class LeakyReLU(InPlace):
    """y = x and dx = dy where x > 0. Elsewhere both are multiplied by `negative_slope`."""

    _op = ops.leaky_relu

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = real_number(self, "negative_slope", negative_slope)

    def _settings(self) -> tuple[float, ...]:
        return (self.negative_slope,)


class ELU(InPlace):
    """y = x and dx = dy where x > 0. Elsewhere y = α · (eˣ − 1), and dx = dy · α · eˣ."""

    _op = ops.elu

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = real_number(self, "alpha", alpha)

    def _settings(self) -> tuple[float, ...]:
        return (self.alpha,)


class SELU(InPlace):
    """1.0507 times the ELU with α = 1.6733: the constants that keep a mean of 0 and a variance of 1."""

    _op = ops.selu


class GELU(Activation):
    """y = x · Φ(x), and dx = dy · (Φ(x) + x · Φ′(x)), where Φ is the standard normal distribution function.

    `approximate="tanh"` takes Φ(x) = (1 + tanh(√(2/π) · (x + 0.044715 x³))) / 2, as GPT-2 does.
    """

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = one_of(self, "approximate", approximate, ("none", "tanh"))

    @property
    def _op(self) -> Op:  # type: ignore[override]
        return gaussian.gelu_tanh if self.approximate == "tanh" else gaussian.gelu


class SiLU(InPlace):
    """y = x · σ(x), and dx = dy · σ(x) · (1 + x · (1 − σ(x)))."""

    _op = ops.silu


class Mish(InPlace):
    """y = x · t, and dx = dy · (t + x · (1 − t²) · σ(x)), where t = tanh(softplus(x))."""

    _op = ops.mish


class Softplus(Activation):
    """y = log(1 + exp(βx)) / β, and dx = dy · σ(βx). Where βx > `threshold`, y = x."""

    _op = ops.softplus

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta = real_number(self, "beta", beta)
        self.threshold = real_number(self, "threshold", threshold)
        if beta == 0:
            raise ConfigError("Softplus divides by beta, which therefore cannot be 0.")

    def _settings(self) -> tuple[float, ...]:
        return self.beta, self.threshold


class Hardsigmoid(InPlace):
    """y = x/6 + 1/2 and dx = dy / 6 where |x| < 3. Beyond that, y stays at 0 or 1."""

    _op = ops.hardsigmoid


class Hardswish(InPlace):
    """y = x · hardsigmoid(x), and dx = dy · (x/3 + 1/2) where |x| < 3. Beyond that, it is the ReLU."""

    _op = ops.hardswish


class Sine(Activation):
    """y = sin x, and dx = dy · cos x."""

    _op = UFUNCS[np.sin]


class Cosine(Activation):
    """y = cos x, and dx = −dy · sin x."""

    _op = UFUNCS[np.cos]
