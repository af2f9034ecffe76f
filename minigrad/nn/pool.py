"""Pooling: layers that shrink each channel by itself. One class does the work for every rank."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, TypeAlias

from minigrad.backend.arrays import Array, as_features, xp
from minigrad.core.arguments import axis_padding, axis_sizes, each_axis, padding_pairs, whole_number
from minigrad.core.checks import check_rank, check_windows, shape_error
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError
from minigrad.nn.parts import Deterministic, ShapeTrace, as_gradient, shape_trace
from minigrad.nn.unbatched import accepts_unbatched, follows_unbatched
from minigrad.ops import pool as ops
from minigrad.ops.resample import adaptive_avg_pool, adaptive_avg_pool_backward
from minigrad.ops.windows import Padding, Sizes, ceil_padding, spans

Geometry: TypeAlias = tuple[Sizes, Sizes, Padding, Sizes]  # kernel, stride, padding, dilation


class Pool(Deterministic):
    """The window that max and average pooling share. By default windows do not overlap.

    With `ceil_mode`, a last window that hangs over the end is kept, not dropped.
    """

    rank: ClassVar[int]  # the number of spatial axes

    def __init__(
        self,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int | Sequence[int]] = 0,
        dilation: int | Sequence[int] = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size = axis_sizes(self, "kernel_size", kernel_size, self.rank)
        self.stride = self.kernel_size if stride is None else axis_sizes(self, "stride", stride, self.rank)
        self.padding = axis_padding(self, padding, self.rank)
        self.dilation = axis_sizes(self, "dilation", dilation, self.rank)
        self.ceil_mode = bool(ceil_mode)
        for entry, span in zip(self.padding, spans(self.kernel_size, self.dilation), strict=True):
            if max(entry) >= span if isinstance(entry, tuple) else entry > span // 2:
                raise ConfigError(
                    f"{type(self).__name__} needs padding={padding} to be at most half of a window, which spans "
                    f"{span}; each side of a (before, after) pair, less than a whole one."
                )

    def _input(self, x: Array) -> Array:
        x = as_features(x)
        check_rank(self, x, self.rank)
        return x

    def _geometry(self, x_shape: Sizes) -> Geometry:
        padding = padding_pairs(self.padding)
        if self.ceil_mode:
            padding = ceil_padding(x_shape[2:], self.kernel_size, self.stride, padding, self.dilation)
        geometry = (self.kernel_size, self.stride, padding, self.dilation)
        check_windows(self, x_shape, *geometry)
        return geometry


class MaxPoolTrace(NamedTuple):
    winner: Array  # the shape of y: where in each window its maximum was
    x_shape: Sizes
    like: Array  # empty: it only remembers the dtype and the device


class MaxPool(Pool):
    """y is the largest entry of each window, and dy goes to that entry alone: the first, if several tie."""

    @accepts_unbatched
    def traced_forward(self, x: Array) -> tuple[Array, MaxPoolTrace]:
        x = self._input(x)
        y, winner = ops.max_pool(x, *self._geometry(x.shape))
        return y, MaxPoolTrace(winner, x.shape, xp(x).empty(0, x.dtype))

    @follows_unbatched
    def backprop(self, trace: MaxPoolTrace, dy: Array) -> tuple[Array, Grads]:
        dy = as_gradient(self, dy, trace.like, trace.winner.shape)
        return ops.max_pool_backward(dy, trace.winner, trace.x_shape, *self._geometry(trace.x_shape)), {}


class AvgPool(Pool):
    """y is the mean of each window, and dy is shared evenly among its entries.

    Padding counts as zeros, unless `count_include_pad` is False. `divisor_override` replaces the count.
    """

    def __init__(
        self,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int | Sequence[int]] = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        dilation: int | Sequence[int] = 1,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, ceil_mode=ceil_mode)
        self.count_include_pad = bool(count_include_pad)
        self.divisor_override = (
            None if divisor_override is None else whole_number(self, "divisor_override", divisor_override)
        )

    @accepts_unbatched
    def traced_forward(self, x: Array) -> tuple[Array, ShapeTrace]:
        x = self._input(x)
        if self.divisor_override:
            y = ops.sum_pool(x, *self._geometry(x.shape)) / self.divisor_override
        else:
            y = ops.avg_pool(x, *self._geometry(x.shape), self._counted())
        return y, shape_trace(x, y)

    @follows_unbatched
    def backprop(self, trace: ShapeTrace, dy: Array) -> tuple[Array, Grads]:
        dy, geometry = as_gradient(self, dy, trace.like, trace.y_shape), self._geometry(trace.x_shape)
        if self.divisor_override:
            return ops.sum_pool_backward(dy / self.divisor_override, trace.x_shape, *geometry), {}
        return ops.avg_pool_backward(dy, trace.x_shape, *geometry, self._counted()), {}

    def _counted(self) -> Padding:
        return padding_pairs(self.padding) if self.count_include_pad else ((0, 0),) * self.rank


class AdaptiveAvgPool(Deterministic):
    """Average pooling to `output_size`, whatever the size of the input. None leaves an axis as it is.

    Output i of m is the mean of the inputs from ⌊i · n / m⌋ up to ⌈(i + 1) · n / m⌉, of n.
    """

    rank: ClassVar[int]  # the number of spatial axes

    def __init__(self, output_size: int | Sequence[int | None] | None) -> None:
        sizes = each_axis(self, "output_size", output_size, self.rank)
        self.output_size = tuple(None if size is None else whole_number(self, "output_size", size) for size in sizes)

    @accepts_unbatched
    def traced_forward(self, x: Array) -> tuple[Array, ShapeTrace]:
        x = as_features(x)
        check_rank(self, x, self.rank)
        if 0 in x.shape[2:]:
            raise shape_error(self, "something to average along each spatial axis", x.shape)
        y = adaptive_avg_pool(x, tuple(new or old for new, old in zip(self.output_size, x.shape[2:], strict=True)))
        return y, shape_trace(x, y)

    @follows_unbatched
    def backprop(self, trace: ShapeTrace, dy: Array) -> tuple[Array, Grads]:
        return adaptive_avg_pool_backward(as_gradient(self, dy, trace.like, trace.y_shape), trace.x_shape), {}


class MaxPool1d(MaxPool):
    """The maximum of each window of signals of shape (B, C, L)."""

    rank = 1


class MaxPool2d(MaxPool):
    """The maximum of each window of images of shape (B, C, H, W)."""

    rank = 2


class MaxPool3d(MaxPool):
    """The maximum of each window of volumes of shape (B, C, D, H, W)."""

    rank = 3


class AvgPool1d(AvgPool):
    """The mean of each window of signals of shape (B, C, L)."""

    rank = 1


class AvgPool2d(AvgPool):
    """The mean of each window of images of shape (B, C, H, W)."""

    rank = 2


class AvgPool3d(AvgPool):
    """The mean of each window of volumes of shape (B, C, D, H, W)."""

    rank = 3


class AdaptiveAvgPool1d(AdaptiveAvgPool):
    """The means of `output_size` bins of signals of shape (B, C, L)."""

    rank = 1


class AdaptiveAvgPool2d(AdaptiveAvgPool):
    """The means of `output_size` bins of images of shape (B, C, H, W)."""

    rank = 2


class AdaptiveAvgPool3d(AdaptiveAvgPool):
    """The means of `output_size` bins of volumes of shape (B, C, D, H, W)."""

    rank = 3
