"""The dense layer."""

from typing import NamedTuple

from minigrad import init
from minigrad.backend.arrays import Array, as_features
from minigrad.core.arguments import whole_number
from minigrad.core.checks import features_error
from minigrad.core.module import Module
from minigrad.core.parameter import Parameter, data_of
from minigrad.core.trees import Grads
from minigrad.nn.parts import as_gradient
from minigrad.ops.linear import linear, linear_backward


class LinearTrace(NamedTuple):
    x: Array  # (..., in_features)


class Linear(Module):
    """Each output is a weighted sum of all inputs, plus a bias.

    With x of shape (..., in_features) and weight of shape (out_features, in_features):

        y = x · weightᵀ + bias              dx = dy · weight
                                            dweight = dyᵀ · x
                                            dbias = Σ dy
    """

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features = whole_number(self, "in_features", in_features)
        self.out_features = whole_number(self, "out_features", out_features)
        start = init.fan_in_uniform(in_features)
        self.weight = Parameter(init=start, shape=(out_features, in_features))
        self.bias = Parameter(init=start, shape=(out_features,)) if bias else None

    def forward(self, x: Array) -> Array:
        return linear(self._input(x), self.weight.data, data_of(self.bias))

    def traced_forward(self, x: Array) -> tuple[Array, LinearTrace]:
        x = self._input(x)
        return linear(x, self.weight.data, None if self.bias is None else self.bias.data), LinearTrace(x)

    def backprop(self, trace: LinearTrace, dy: Array) -> tuple[Array | None, Grads]:
        return self._backward(trace, dy, need_dx=True)

    def backprop_params(self, trace: LinearTrace, dy: Array) -> Grads:
        return self._backward(trace, dy, need_dx=False)[1]

    def _backward(self, trace: LinearTrace, dy: Array, need_dx: bool) -> tuple[Array | None, Grads]:
        dy = as_gradient(self, dy, trace.x, (*trace.x.shape[:-1], self.out_features))
        if self.weight.frozen and (self.bias is None or self.bias.frozen):
            return linear(dy, self.weight.data.T, None) if need_dx else None, {}
        dx, dweight, dbias = linear_backward(dy, trace.x, self.weight.data, need_dx)
        return dx, {"weight": dweight} if self.bias is None else {"weight": dweight, "bias": dbias}

    def _input(self, x: Array) -> Array:
        x = as_features(x, self.weight.data)
        if x.shape[-1:] != (self.in_features,):
            raise features_error(self, x, self.in_features)
        return x
