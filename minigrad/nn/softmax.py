"""Layers that turn scores into probabilities."""

from minigrad.backend.arrays import Array, as_features
from minigrad.core.arguments import axis_number, real_number
from minigrad.core.checks import find_axis
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError
from minigrad.nn.parts import Deterministic, OutputTrace, as_gradient
from minigrad.ops.softmax import log_softmax, log_softmax_backward, softmax, softmax_backward


class Softmax(Deterministic):
    """Positive numbers that sum to 1 along `dim`. A temperature T above 1 flattens them, and one below sharpens.

        y = exp(x / T) / Σ exp(x / T)       dx = y · (dy − Σ dy · y) / T

    `losses.CrossEntropy` takes the scores themselves: put no Softmax before it.
    """

    def __init__(self, dim: int = -1, temperature: float = 1.0) -> None:
        self.dim = axis_number(self, "dim", dim)
        self.temperature = real_number(self, "temperature", temperature)
        if temperature <= 0:
            raise ConfigError(f"Softmax needs temperature to be above 0, not {temperature!r}.")

    def traced_forward(self, x: Array) -> tuple[Array, OutputTrace]:
        x = as_features(x)
        y = softmax(self._tempered(x), find_axis(self, self.dim, x))
        return y, OutputTrace(y)

    def backprop(self, trace: OutputTrace, dy: Array) -> tuple[Array, Grads]:
        dy = as_gradient(self, dy, trace.y)
        return self._tempered(softmax_backward(dy, trace.y, self.dim % dy.ndim)), {}

    def _tempered(self, x: Array) -> Array:
        return x if self.temperature == 1 else x / self.temperature


class LogSoftmax(Deterministic):
    """The logarithm of the softmax along `dim`, which stays finite where the softmax itself rounds to 0.

    y = x − log Σ exp(x)                dx = dy − exp(y) · Σ dy
    """

    def __init__(self, dim: int = -1) -> None:
        self.dim = axis_number(self, "dim", dim)

    def traced_forward(self, x: Array) -> tuple[Array, OutputTrace]:
        x = as_features(x)
        y = log_softmax(x, find_axis(self, self.dim, x))
        return y, OutputTrace(y)

    def backprop(self, trace: OutputTrace, dy: Array) -> tuple[Array, Grads]:
        dy = as_gradient(self, dy, trace.y)
        return log_softmax_backward(dy, trace.y, self.dim % dy.ndim), {}
