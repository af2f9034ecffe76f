"""Small layers that change each number by itself, with a few learned parameters. Features are on the last axis."""

from minigrad import init
from minigrad.backend.arrays import Array, as_features
from minigrad.core.arguments import real_number, whole_number
from minigrad.core.checks import check_channels, check_last_axis
from minigrad.core.parameter import Parameter
from minigrad.core.trees import Grads
from minigrad.nn.parts import Deterministic, InputTrace, ShapeTrace, as_gradient, ones, shape_trace, zeros
from minigrad.ops import gates as ops
from minigrad.ops.channels import per_channel
from minigrad.ops.shapes import broadcast_backward


def _features(layer: Deterministic, x: Array, parameter: Parameter) -> Array:
    """x, converted to match a parameter that has one entry for each feature."""
    x = as_features(x, parameter.data)
    check_last_axis(layer, x, parameter.shape[0])
    return x


def _filled(size: int, value: float) -> Parameter:
    return Parameter(init=init.constant(value), shape=size)


class Bias(Deterministic):
    """y = x + bias, with dx = dy and dbias = Σ dy. It starts at 0."""

    def __init__(self, num_features: int) -> None:
        self.num_features = whole_number(self, "num_features", num_features)
        self.bias = zeros(self.num_features)

    def traced_forward(self, x: Array) -> tuple[Array, ShapeTrace]:
        y = _features(self, x, self.bias) + self.bias.data
        return y, shape_trace(y, y)

    def backprop(self, trace: ShapeTrace, dy: Array) -> tuple[Array, Grads]:
        dy = as_gradient(self, dy, trace.like, trace.y_shape)
        return dy, {"bias": broadcast_backward(dy, self.bias.shape)}


class Scale(Deterministic):
    """y = x · weight, with dx = dy · weight and dweight = Σ dy · x."""

    weight: Parameter

    def traced_forward(self, x: Array) -> tuple[Array, InputTrace]:
        x = self._input(x)
        return x * self.weight.data, InputTrace(x)

    def backprop(self, trace: InputTrace, dy: Array) -> tuple[Array, Grads]:
        dx, dweight = ops.scale_backward(as_gradient(self, dy, trace.x), trace.x, self.weight.data)
        return dx, {"weight": dweight}

    def _input(self, x: Array) -> Array:
        return as_features(x, self.weight.data)


class Diag(Scale):
    """y = x · weight, with one weight for each feature: a Linear layer whose matrix is diagonal. It starts at 1."""

    def __init__(self, num_features: int) -> None:
        self.num_features = whole_number(self, "num_features", num_features)
        self.weight = ones(self.num_features)

    def _input(self, x: Array) -> Array:
        return _features(self, x, self.weight)


class ScalarScale(Scale):
    """y = x · weight, with a single weight for all of x. It starts at 0.5."""

    def __init__(self) -> None:
        self.weight = _filled(1, 0.5)


class Swish(Deterministic):
    """SiLU with a learned sharpness β for each feature, which starts at 1. With s = σ(βx):

    y = x · s                           dx = dy · (s + βx · s · (1 − s))
                                        dβ = Σ dy · x² · s · (1 − s)
    """

    def __init__(self, num_features: int) -> None:
        self.num_features = whole_number(self, "num_features", num_features)
        self.beta = ones(self.num_features)

    def traced_forward(self, x: Array) -> tuple[Array, InputTrace]:
        x = _features(self, x, self.beta)
        return ops.swish(x, self.beta.data), InputTrace(x)

    def backprop(self, trace: InputTrace, dy: Array) -> tuple[Array, Grads]:
        dx, dbeta = ops.swish_backward(as_gradient(self, dy, trace.x), trace.x, self.beta.data)
        return dx, {"beta": dbeta}


class DyT(Deterministic):
    """Dynamic tanh: a stand-in for LayerNorm that squashes outliers and needs no statistics.

    With one α, which starts at 0.5, and a weight and a bias for each feature:

        t = tanh(αx)                        dweight = Σ dy · t,   dbias = Σ dy
        y = weight · t + bias               dz = dy · weight · (1 − t²),   dx = α · dz,   dα = Σ dz · x
    """

    def __init__(self, num_features: int) -> None:
        self.num_features = whole_number(self, "num_features", num_features)
        self.alpha = _filled(1, 0.5)
        self.weight = ones(self.num_features)
        self.bias = zeros(self.num_features)

    def traced_forward(self, x: Array) -> tuple[Array, InputTrace]:
        x = _features(self, x, self.weight)
        return ops.dynamic_tanh(x, self.alpha.data, self.weight.data, self.bias.data), InputTrace(x)

    def backprop(self, trace: InputTrace, dy: Array) -> tuple[Array, Grads]:
        dy = as_gradient(self, dy, trace.x)
        dx, dalpha, dweight, dbias = ops.dynamic_tanh_backward(dy, trace.x, self.alpha.data, self.weight.data)
        return dx, {"alpha": dalpha, "weight": dweight, "bias": dbias}


class PReLU(Deterministic):
    """LeakyReLU with a learned slope: a single one or, as in PyTorch, one for each channel on axis 1.

    Where x > 0, y = x and dx = dy. Elsewhere y = weight · x, dx = weight · dy and dweight = Σ dy · x.
    """

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        self.num_parameters = whole_number(self, "num_parameters", num_parameters)
        self.init = real_number(self, "init", init)
        self.weight = _filled(self.num_parameters, self.init)

    def traced_forward(self, x: Array) -> tuple[Array, InputTrace]:
        x = as_features(x, self.weight.data)
        if self.num_parameters > 1:
            check_channels(self, x, self.num_parameters)
        return ops.prelu(x, per_channel(self.weight.data, x)), InputTrace(x)

    def backprop(self, trace: InputTrace, dy: Array) -> tuple[Array, Grads]:
        dy = as_gradient(self, dy, trace.x)
        dx, dweight = ops.prelu_backward(dy, trace.x, per_channel(self.weight.data, dy))
        return dx, {"weight": dweight.ravel()}
