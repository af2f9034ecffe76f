"""Normalisation of each sample by itself, the same in training and inference. `ops.norm` has the calculus."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from minigrad.backend.arrays import Array, as_features
from minigrad.core.arguments import real_number, whole_number
from minigrad.core.checks import check_channels, check_last_axis, find_axis, shape_error
from minigrad.core.parameter import Parameter, data_of
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError
from minigrad.nn.parts import Deterministic, affine_grads, as_gradient, ones, zeros
from minigrad.ops import norm as ops


class NormTrace(NamedTuple):
    x: Array
    mean: Array  # one for each set of numbers that is normalised together
    inverse_std: Array


class RMSTrace(NamedTuple):
    x: Array  # (..., C)
    inverse_rms: Array  # (...)


class LastAxesNorm(Deterministic):
    """What LayerNorm and RMSNorm share: the last axes, of `normalized_shape`, reach the ops merged into one."""

    def __init__(self, normalized_shape: int | Sequence[int], elementwise_affine: bool) -> None:
        sizes = (
            normalized_shape if isinstance(normalized_shape, tuple | list) and normalized_shape else [normalized_shape]
        )
        self.normalized_shape = tuple(whole_number(self, "normalized_shape", size) for size in sizes)
        self.elementwise_affine = bool(elementwise_affine)
        self.weight = ones(self.normalized_shape) if elementwise_affine else None

    def _input(self, x: Array) -> Array:
        x, shape = as_features(x, data_of(self.weight)), self.normalized_shape
        if len(shape) == 1:
            check_last_axis(self, x, shape[0])
        elif x.shape[-len(shape) :] != shape:
            raise shape_error(self, f"last axes of {shape}", x.shape)
        return x

    def _merged(self, x: Array) -> Array:
        shape = self.normalized_shape
        return x if len(shape) == 1 else x.reshape(*x.shape[: -len(shape)], prod(shape))

    def _flat(self, parameter: Parameter | None) -> Array | None:
        return None if parameter is None else self._merged(parameter.data)

    def _grads(self, **grads: Array) -> Grads:
        return {
            name: grad.reshape(self.normalized_shape) for name, grad in grads.items() if vars(self)[name] is not None
        }


class LayerNorm(LastAxesNorm):
    """Give each vector a mean of 0 and a variance of 1, then a learned scale and shift.

    With x of shape (..., *normalized_shape), and means taken over those last axes:

        r = 1 / √(variance + eps)           dweight = Σ dy · n,   dbias = Σ dy
        n = (x − mean) · r                  dn = dy · weight
        y = n · weight + bias               dx = r · (dn − mean(dn) − n · mean(dn · n))
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__(normalized_shape, elementwise_affine)
        self.eps = real_number(self, "eps", eps, least=0)
        self.bias = zeros(self.normalized_shape) if elementwise_affine and bias else None

    def traced_forward(self, x: Array) -> tuple[Array, NormTrace]:
        x = self._input(x)
        y, mean, inverse_std = ops.layer_norm(self._merged(x), self._flat(self.weight), self._flat(self.bias), self.eps)
        return y.reshape(x.shape), NormTrace(x, mean, inverse_std)

    def backprop(self, trace: NormTrace, dy: Array) -> tuple[Array, Grads]:
        x, mean, inverse_std = trace
        dy = self._merged(as_gradient(self, dy, x))
        dx, dweight, dbias = ops.layer_norm_backward(dy, self._merged(x), mean, inverse_std, self._flat(self.weight))
        return dx.reshape(x.shape), self._grads(weight=dweight, bias=dbias)


class RMSNorm(LastAxesNorm):
    """Scale each vector to a root mean square of 1, then by a learned weight.

    With x of shape (..., *normalized_shape), and means taken over those last axes:

        r = 1 / √(mean(x²) + eps)           dweight = Σ dy · n
        n = x · r                           dn = dy · weight
        y = n · weight                      dx = r · (dn − n · mean(dn · n))

    `eps=None` means the machine epsilon of x's dtype.
    """

    def __init__(
        self, normalized_shape: int | Sequence[int], eps: float | None = None, elementwise_affine: bool = True
    ) -> None:
        super().__init__(normalized_shape, elementwise_affine)
        self.eps = None if eps is None else real_number(self, "eps", eps, least=0)

    def traced_forward(self, x: Array) -> tuple[Array, RMSTrace]:
        x = self._input(x)
        eps = float(np.finfo(x.dtype).eps) if self.eps is None else self.eps
        y, inverse_rms = ops.rms_norm(self._merged(x), self._flat(self.weight), eps)
        return y.reshape(x.shape), RMSTrace(x, inverse_rms)

    def backprop(self, trace: RMSTrace, dy: Array) -> tuple[Array, Grads]:
        x, inverse_rms = trace
        dy = self._merged(as_gradient(self, dy, x))
        dx, dweight = ops.rms_norm_backward(dy, self._merged(x), inverse_rms, self._flat(self.weight))
        return dx.reshape(x.shape), self._grads(weight=dweight)


class RMSDiv(Deterministic):
    """y = x / √(mean(x²) + eps), over a last axis of any size: RMSNorm without a weight."""

    def __init__(self, eps: float = 1e-6) -> None:
        self.eps = real_number(self, "eps", eps, least=0)

    def traced_forward(self, x: Array) -> tuple[Array, RMSTrace]:
        x = as_features(x)
        find_axis(self, -1, x)
        y, inverse_rms = ops.rms_norm(x, None, self.eps)
        return y, RMSTrace(x, inverse_rms)

    def backprop(self, trace: RMSTrace, dy: Array) -> tuple[Array, Grads]:
        return ops.rms_norm_backward(as_gradient(self, dy, trace.x), trace.x, trace.inverse_rms, None)[0], {}


class GroupNorm(Deterministic):
    """LayerNorm of each group of channels of x (B, C, ...), then a learned scale and shift for each channel.

    Unlike BatchNorm, it works as well on a batch of one.
    """

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True, *, bias: bool = True
    ) -> None:
        self.num_groups = whole_number(self, "num_groups", num_groups)
        self.num_channels = whole_number(self, "num_channels", num_channels)
        if num_channels % num_groups:
            raise ConfigError(f"GroupNorm needs num_groups={num_groups} to divide num_channels={num_channels}.")
        self.eps = real_number(self, "eps", eps, least=0)
        self.affine = bool(affine)
        self.weight = ones(num_channels) if affine else None
        self.bias = zeros(num_channels) if affine and bias else None

    def traced_forward(self, x: Array) -> tuple[Array, NormTrace]:
        x = as_features(x, data_of(self.weight))
        check_channels(self, x, self.num_channels)
        y, mean, inverse_std = ops.group_norm(x, self.num_groups, data_of(self.weight), data_of(self.bias), self.eps)
        return y, NormTrace(x, mean, inverse_std)

    def backprop(self, trace: NormTrace, dy: Array) -> tuple[Array, Grads]:
        dx, dweight, dbias = ops.group_norm_backward(as_gradient(self, dy, trace.x), *trace, data_of(self.weight))
        return dx, affine_grads(self, dweight, dbias)
