"""The dense layer."""

from typing import NamedTuple

from minigrad import init
from minigrad.backend.arrays import Array, as_features
from minigrad.core.arguments import whole_number
from minigrad.core.checks import check_dy, check_last_axis
from minigrad.core.module import Module
from minigrad.core.parameter import Parameter, data_of
from minigrad.core.trees import Grads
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
        return linear(x, self.weight.data, data_of(self.bias)), LinearTrace(x)

    def backprop(self, trace: LinearTrace, dy: Array) -> tuple[Array | None, Grads]:
        return self._backward(trace, dy, need_dx=True)

    def backprop_params(self, trace: LinearTrace, dy: Array) -> Grads:
        return self._backward(trace, dy, need_dx=False)[1]

    def _input(self, x: Array) -> Array:
        x = as_features(x, self.weight.data)
        check_last_axis(self, x, self.in_features)
        return x

    def _backward(self, trace: LinearTrace, dy: Array, need_dx: bool) -> tuple[Array | None, Grads]:
        dy = as_features(dy, self.weight.data)
        check_dy(self, dy, (*trace.x.shape[:-1], self.out_features))
        dx, dweight, dbias = linear_backward(dy, trace.x, self.weight.data, need_dx)
        return dx, {"weight": dweight} if self.bias is None else {"weight": dweight, "bias": dbias}
