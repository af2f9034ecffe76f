"""Normalisation of each channel, with running statistics for inference. `ops.norm` has the calculus."""

from math import prod
from typing import ClassVar, NamedTuple

import numpy as np

from minigrad.backend.arrays import Array, as_features
from minigrad.core.arguments import real_number, whole_number
from minigrad.core.checks import check_channels, check_rank, shape_error
from minigrad.core.module import Module
from minigrad.core.parameter import Buffer, data_of
from minigrad.core.printing import layer_error
from minigrad.core.trees import Grads
from minigrad.errors import ShapeError
from minigrad.nn.parts import affine_grads, as_gradient, ones, zeros
from minigrad.ops import norm as ops


class BatchTooSmallError(ShapeError):
    """A batch that gives BatchNorm one value a channel, which has no variance. The layer is left as it was."""


class ChannelNormTrace(NamedTuple):
    x: Array  # (B, C, ...)
    mean: Array  # (C,), or (B, C) for each instance
    inverse_std: Array
    from_batch: bool  # False for running statistics, which do not depend on x


class ChannelNorm(Module):
    """The parameters and the running statistics that BatchNorm and InstanceNorm share."""

    ranks: ClassVar[tuple[int, ...]]  # the numbers of spatial axes that the input may have

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        bias: bool = True,
    ) -> None:
        self.num_features = whole_number(self, "num_features", num_features)
        self.eps = real_number(self, "eps", eps, least=0)
        self.momentum = None if momentum is None else real_number(self, "momentum", momentum, least=0, most=1)
        self.affine = bool(affine)
        self.track_running_stats = bool(track_running_stats)
        self.weight = ones(num_features) if affine else None
        self.bias = zeros(num_features) if affine and bias else None
        if track_running_stats:
            self.running_mean = Buffer(np.zeros(num_features, np.float32))
            self.running_var = Buffer(np.ones(num_features, np.float32))
            if momentum is None:
                self.num_batches_tracked = Buffer(np.zeros((), np.int64))

    def _input(self, x: Array) -> Array:
        own = self.running_mean if self.track_running_stats else self.weight
        x = as_features(x, data_of(own))
        check_rank(self, x, *self.ranks)
        check_channels(self, x, self.num_features)
        return x

    def _running_statistics(self) -> tuple[Array, Array, bool]:
        # A copy, because a trace must outlive the next training step's change to the mean.
        return self.running_mean.data.copy(), ops.inverse_sqrt(self.running_var.data, self.eps), False

    def _normalize(self, x: Array) -> tuple[Array, Array, Array]:
        """y, the mean and r: by the running statistics, or by the batch's own if the layer keeps none."""
        running = (self.running_mean.data, self.running_var.data) if self.track_running_stats else (None, None)
        return ops.normalize_channels(x, data_of(self.weight), data_of(self.bias), *running, self.eps)

    def _advance(self, mean: Array, variance: Array, count: int) -> None:
        """Move the running statistics towards those of `count` values. They track the sample variance."""
        rate: float | Array | None = self.momentum
        if rate is None:
            self.num_batches_tracked.data += 1
            rate = 1 / self.num_batches_tracked.data.astype(mean.dtype)
        ops.move_towards(self.running_mean.data, mean, rate)
        ops.move_towards(self.running_var.data, variance * (count / (count - 1)), rate)


class BatchNorm(ChannelNorm):
    """Give each channel a mean of 0 and a variance of 1 over the batch, then a learned scale and shift.

    With x of shape (B, C, ...), and means taken over every axis but C:

        r = 1 / √(variance + eps)           dweight = Σ dy · n,   dbias = Σ dy
        n = (x − mean) · r                  dn = dy · weight
        y = n · weight + bias               dx = r · (dn − mean(dn) − n · mean(dn · n))

    Training moves the running statistics a fraction `momentum` of the way to the batch's (None: the plain
    average of all batches). Inference uses those, so that an output does not depend on its neighbours.
    """

    def forward(self, x: Array) -> Array:
        x = self._input(x)
        if not self.track_running_stats:
            self._check_count(x)
        return self._normalize(x)[0]

    def traced_forward(self, x: Array) -> tuple[Array, ChannelNormTrace]:
        x = self._input(x)
        mean, inverse_std, from_batch = self._statistics(x)
        y = ops.batch_norm(x, mean, inverse_std, data_of(self.weight), data_of(self.bias))
        return y, ChannelNormTrace(x, mean, inverse_std, from_batch)

    def backprop(self, trace: ChannelNormTrace, dy: Array) -> tuple[Array, Grads]:
        x, mean, inverse_std, from_batch = trace
        dy = as_gradient(self, dy, x)
        dx, dweight, dbias = ops.batch_norm_backward(dy, x, mean, inverse_std, data_of(self.weight), from_batch)
        return dx, affine_grads(self, dweight, dbias)

    def _statistics(self, x: Array) -> tuple[Array, Array, bool]:
        """The mean, r, and whether they are the batch's own. In training, this advances the running statistics."""
        count = x.size // self.num_features
        if self.track_running_stats and not (count and self.training):
            return self._running_statistics()
        self._check_count(x)
        mean, variance = ops.channel_moments(x)
        if self.track_running_stats:
            self._advance(mean, variance, count)
        return mean, ops.inverse_sqrt(variance, self.eps), True

    def _check_count(self, x: Array) -> None:
        if x.size == self.num_features:
            raise layer_error(
                BatchTooSmallError,
                self,
                f"needs more than one value a channel to measure a variance, but got shape {x.shape}. "
                "Train on larger batches, or drop the last one if it is short.",
            )


class InstanceNorm(ChannelNorm):
    """BatchNorm of each sample by itself: the means are taken over the spatial axes of x (B, C, ...) alone.

    By default it learns nothing and keeps no running statistics, so it trains and infers alike.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, bias=bias)

    def traced_forward(self, x: Array) -> tuple[Array, ChannelNormTrace]:
        x, weight, bias = self._input(x), data_of(self.weight), data_of(self.bias)
        if self.track_running_stats and not (x.size and self.training):
            y, mean, inverse_std = self._normalize(x)
            return y, ChannelNormTrace(x, mean, inverse_std, False)
        count = prod(x.shape[2:])
        if count == 1:
            raise shape_error(self, "more than one value in each channel of a sample to measure a variance", x.shape)
        y, mean, inverse_std = ops.group_norm(x, self.num_features, weight, bias, self.eps)
        if self.track_running_stats:
            self._advance(mean.mean(0), ops.by_group(x, self.num_features).var(-1).mean(0), count)
        return y, ChannelNormTrace(x, mean, inverse_std, True)

    def backprop(self, trace: ChannelNormTrace, dy: Array) -> tuple[Array, Grads]:
        x, mean, inverse_std, from_batch = trace
        kept = (as_gradient(self, dy, x), x, mean, inverse_std, data_of(self.weight))
        dx, dweight, dbias = ops.group_norm_backward(*kept) if from_batch else ops.batch_norm_backward(*kept, False)
        return dx, affine_grads(self, dweight, dbias)


class BatchNorm1d(BatchNorm):
    """BatchNorm of features of shape (B, C) or signals of shape (B, C, L). Its base class says how."""

    ranks = (0, 1)


class BatchNorm2d(BatchNorm):
    """BatchNorm of images of shape (B, C, H, W). Its base class says how."""

    ranks = (2,)


class BatchNorm3d(BatchNorm):
    """BatchNorm of volumes of shape (B, C, D, H, W). Its base class says how."""

    ranks = (3,)


class InstanceNorm1d(InstanceNorm):
    """InstanceNorm of signals of shape (B, C, L). Its base class says how."""

    ranks = (1,)


class InstanceNorm2d(InstanceNorm):
    """InstanceNorm of images of shape (B, C, H, W). Its base class says how."""

    ranks = (2,)


class InstanceNorm3d(InstanceNorm):
    """InstanceNorm of volumes of shape (B, C, D, H, W). Its base class says how."""

    ranks = (3,)
