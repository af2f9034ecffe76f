"""Activations: layers without parameters that change each number by itself. `ops.activations` has the calculus."""

from minigrad.backend.arrays import Array, as_features
from minigrad.core.arguments import one_of, real_number
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError
from minigrad.nn.parts import Deterministic, InputTrace, OutputTrace, as_gradient
from minigrad.ops import activations as ops


class Activation(Deterministic):
    """Takes PyTorch's `inplace` and does nothing with it: no layer writes to its input."""

    def __init__(self, inplace: bool = False) -> None:
        pass


class ReLU(Activation):
    """y = max(x, 0), and dx = dy where y > 0."""

    def traced_forward(self, x: Array) -> tuple[Array, OutputTrace]:
        y = ops.relu(as_features(x))
        return y, OutputTrace(y)

    def backprop(self, trace: OutputTrace, dy: Array) -> tuple[Array, Grads]:
        return ops.relu_backward(as_gradient(self, dy, trace.y), trace.y), {}


class Sigmoid(Deterministic):
    """y = σ(x) = 1 / (1 + e⁻ˣ), and dx = dy · y · (1 − y)."""

    def traced_forward(self, x: Array) -> tuple[Array, OutputTrace]:
        y = ops.sigmoid(as_features(x))
        return y, OutputTrace(y)

    def backprop(self, trace: OutputTrace, dy: Array) -> tuple[Array, Grads]:
        return ops.sigmoid_backward(as_gradient(self, dy, trace.y), trace.y), {}


class Tanh(Deterministic):
    """y = tanh x, and dx = dy · (1 − y²)."""

    def traced_forward(self, x: Array) -> tuple[Array, OutputTrace]:
        y = ops.tanh(as_features(x))
        return y, OutputTrace(y)

    def backprop(self, trace: OutputTrace, dy: Array) -> tuple[Array, Grads]:
        return ops.tanh_backward(as_gradient(self, dy, trace.y), trace.y), {}


class ReLU6(Activation):
    """y = min(max(x, 0), 6), and dx = dy where 0 < y < 6."""

    def traced_forward(self, x: Array) -> tuple[Array, OutputTrace]:
        y = ops.relu6(as_features(x))
        return y, OutputTrace(y)

    def backprop(self, trace: OutputTrace, dy: Array) -> tuple[Array, Grads]:
        return ops.relu6_backward(as_gradient(self, dy, trace.y), trace.y), {}


class LeakyReLU(Activation):
    """y = x and dx = dy where x > 0. Elsewhere both are multiplied by `negative_slope`."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = real_number(self, "negative_slope", negative_slope)

    def traced_forward(self, x: Array) -> tuple[Array, InputTrace]:
        x = as_features(x)
        return ops.leaky_relu(x, self.negative_slope), InputTrace(x)

    def backprop(self, trace: InputTrace, dy: Array) -> tuple[Array, Grads]:
        return ops.leaky_relu_backward(as_gradient(self, dy, trace.x), trace.x, self.negative_slope), {}


class ELU(Activation):
    """y = x and dx = dy where x > 0. Elsewhere y = α · (eˣ − 1), and dx = dy · α · eˣ."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = real_number(self, "alpha", alpha)

    def traced_forward(self, x: Array) -> tuple[Array, InputTrace]:
        x = as_features(x)
        return ops.elu(x, self.alpha), InputTrace(x)

    def backprop(self, trace: InputTrace, dy: Array) -> tuple[Array, Grads]:
        return ops.elu_backward(as_gradient(self, dy, trace.x), trace.x, self.alpha), {}


class SELU(Activation):
    """1.0507 times the ELU with α = 1.6733: the constants that keep a mean of 0 and a variance of 1."""

    def traced_forward(self, x: Array) -> tuple[Array, InputTrace]:
        x = as_features(x)
        return ops.selu(x), InputTrace(x)

    def backprop(self, trace: InputTrace, dy: Array) -> tuple[Array, Grads]:
        return ops.selu_backward(as_gradient(self, dy, trace.x), trace.x), {}


class GELU(Deterministic):
    """y = x · Φ(x), and dx = dy · (Φ(x) + x · Φ′(x)), where Φ is the standard normal distribution function.

    `approximate="tanh"` takes Φ(x) = (1 + tanh(√(2/π) · (x + 0.044715 x³))) / 2, as GPT-2 does.
    """

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = one_of(self, "approximate", approximate, ("none", "tanh"))

    def traced_forward(self, x: Array) -> tuple[Array, InputTrace]:
        x = as_features(x)
        return ops.gelu_tanh(x) if self.approximate == "tanh" else ops.gelu(x), InputTrace(x)

    def backprop(self, trace: InputTrace, dy: Array) -> tuple[Array, Grads]:
        backward = ops.gelu_tanh_backward if self.approximate == "tanh" else ops.gelu_backward
        return backward(as_gradient(self, dy, trace.x), trace.x), {}


class SiLU(Activation):
    """y = x · σ(x), and dx = dy · σ(x) · (1 + x · (1 − σ(x)))."""

    def traced_forward(self, x: Array) -> tuple[Array, InputTrace]:
        x = as_features(x)
        return ops.silu(x), InputTrace(x)

    def backprop(self, trace: InputTrace, dy: Array) -> tuple[Array, Grads]:
        return ops.silu_backward(as_gradient(self, dy, trace.x), trace.x), {}


class Mish(Activation):
    """y = x · t, and dx = dy · (t + x · (1 − t²) · σ(x)), where t = tanh(softplus(x))."""

    def traced_forward(self, x: Array) -> tuple[Array, InputTrace]:
        x = as_features(x)
        return ops.mish(x), InputTrace(x)

    def backprop(self, trace: InputTrace, dy: Array) -> tuple[Array, Grads]:
        return ops.mish_backward(as_gradient(self, dy, trace.x), trace.x), {}


class Softplus(Deterministic):
    """y = log(1 + exp(βx)) / β, and dx = dy · σ(βx). Where βx > `threshold`, y = x."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta = real_number(self, "beta", beta)
        self.threshold = real_number(self, "threshold", threshold)
        if beta == 0:
            raise ConfigError("Softplus divides by beta, which therefore cannot be 0.")

    def traced_forward(self, x: Array) -> tuple[Array, InputTrace]:
        x = as_features(x)
        return ops.softplus(x, self.beta, self.threshold), InputTrace(x)

    def backprop(self, trace: InputTrace, dy: Array) -> tuple[Array, Grads]:
        return ops.softplus_backward(as_gradient(self, dy, trace.x), trace.x, self.beta, self.threshold), {}


class Hardsigmoid(Activation):
    """y = x/6 + 1/2 and dx = dy / 6 where |x| < 3. Beyond that, y stays at 0 or 1."""

    def traced_forward(self, x: Array) -> tuple[Array, InputTrace]:
        x = as_features(x)
        return ops.hardsigmoid(x), InputTrace(x)

    def backprop(self, trace: InputTrace, dy: Array) -> tuple[Array, Grads]:
        return ops.hardsigmoid_backward(as_gradient(self, dy, trace.x), trace.x), {}


class Hardswish(Activation):
    """y = x · hardsigmoid(x), and dx = dy · (x/3 + 1/2) where |x| < 3. Beyond that, it is the ReLU."""

    def traced_forward(self, x: Array) -> tuple[Array, InputTrace]:
        x = as_features(x)
        return ops.hardswish(x), InputTrace(x)

    def backprop(self, trace: InputTrace, dy: Array) -> tuple[Array, Grads]:
        return ops.hardswish_backward(as_gradient(self, dy, trace.x), trace.x), {}


class Sine(Deterministic):
    """y = sin x, and dx = dy · cos x."""

    def traced_forward(self, x: Array) -> tuple[Array, InputTrace]:
        x = as_features(x)
        return ops.sine(x), InputTrace(x)

    def backprop(self, trace: InputTrace, dy: Array) -> tuple[Array, Grads]:
        return ops.sine_backward(as_gradient(self, dy, trace.x), trace.x), {}


class Cosine(Deterministic):
    """y = cos x, and dx = −dy · sin x."""

    def traced_forward(self, x: Array) -> tuple[Array, InputTrace]:
        x = as_features(x)
        return ops.cosine(x), InputTrace(x)

    def backprop(self, trace: InputTrace, dy: Array) -> tuple[Array, Grads]:
        return ops.cosine_backward(as_gradient(self, dy, trace.x), trace.x), {}
