"""Convolutions. One class does the work for every rank, and `ops.conv` has the calculus."""

from collections.abc import Sequence
from math import prod
from typing import Any, ClassVar, NamedTuple, TypeAlias

from minigrad import init
from minigrad.backend.arrays import Array, as_features
from minigrad.core.arguments import axis_padding, axis_sizes, one_of, padding_pairs, whole_number
from minigrad.core.checks import check_channels, check_rank, check_windows, shape_error
from minigrad.core.parameter import Parameter, data_of
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError
from minigrad.nn.padding import check_border
from minigrad.nn.parts import Deterministic, as_gradient
from minigrad.nn.unbatched import accepts_unbatched, follows_unbatched
from minigrad.ops import conv as ops
from minigrad.ops.pad import pad, pad_backward
from minigrad.ops.windows import Padding, Sizes, spans

Geometry: TypeAlias = tuple[Sizes, Padding, Sizes, int]  # stride, padding, dilation, groups


class ConvTrace(NamedTuple):
    x: Array  # (B, in_channels, *spatial), with its border unless that is zeros
    y_shape: Sizes
    geometry: Geometry


class Filters(Deterministic):
    """The settings and parameters that a convolution and its transpose share."""

    rank: ClassVar[int]  # the number of spatial axes

    def _configure(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any, dilation: Any, groups: int
    ) -> None:
        self.in_channels = whole_number(self, "in_channels", in_channels)
        self.out_channels = whole_number(self, "out_channels", out_channels)
        self.kernel_size = axis_sizes(self, "kernel_size", kernel_size, self.rank)
        self.stride = axis_sizes(self, "stride", stride, self.rank)
        self.dilation = axis_sizes(self, "dilation", dilation, self.rank)
        self.groups = whole_number(self, "groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ConfigError(
                f"{type(self).__name__} needs groups={groups} to divide both in_channels={in_channels} "
                f"and out_channels={out_channels}."
            )

    def _draw(self, filters: int, channels: int, bias: bool) -> None:
        shape = (filters, channels // self.groups, *self.kernel_size)
        start = init.fan_in_uniform(prod(shape[1:]))
        self.weight = Parameter(init=start, shape=shape)
        self.bias = Parameter(init=start, shape=(self.out_channels,)) if bias else None

    def _input(self, x: Array) -> Array:
        x = as_features(x, self.weight.data)
        check_rank(self, x, self.rank)
        check_channels(self, x, self.in_channels)
        return x

    def _grads(self, dweight: Array, dy: Array) -> Grads:
        return {"weight": dweight} if self.bias is None else {"weight": dweight, "bias": ops.channel_sum(dy)}


class Conv(Filters):
    """Slide `out_channels` small filters over the input: a Linear layer for each window, all with the same weights.

    With x (B, in_channels, *spatial), weight (out_channels, in_channels / groups, *kernel_size), and
    j = i · stride + k · dilation − padding:

        y[o, i] = Σ weight[o, c, k] · x[c, j] + bias[o]         dx[c, j] = Σ weight[o, c, k] · dy[o, i]
                                                                dweight[o, c, k] = Σ dy[o, i] · x[c, j]
                                                                dbias[o] = Σ dy[o, i]

    `padding` is a number, "same" or "valid", or for each axis a number or a (before, after) pair.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: str | int | Sequence[int | Sequence[int]] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
    ) -> None:
        self._configure(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding = (
            one_of(self, "padding", padding, ("same", "valid"))
            if isinstance(padding, str)
            else axis_padding(self, padding, self.rank)
        )
        self.padding_mode = one_of(self, "padding_mode", padding_mode, ("zeros", "reflect", "replicate", "circular"))
        if self.padding == "same" and max(self.stride) > 1:
            raise ConfigError(
                f"{type(self).__name__} cannot keep the size the same with stride={stride}. Pad by numbers."
            )
        self._draw(self.out_channels, self.in_channels, bias)

    @accepts_unbatched
    def traced_forward(self, x: Array) -> tuple[Array, ConvTrace]:
        x = self._input(x)
        stride, padding, dilation, groups = self._geometry(x.shape)
        if self.padding_mode != "zeros":
            check_border(self, x, padding, self.padding_mode)
            x, padding = pad(x, padding, self.padding_mode), ((0, 0),) * self.rank
        y = ops.conv(x, self.weight.data, data_of(self.bias), stride, padding, dilation, groups)
        return y, ConvTrace(x, y.shape, (stride, padding, dilation, groups))

    @follows_unbatched
    def backprop(self, trace: ConvTrace, dy: Array) -> tuple[Array, Grads]:
        dy = as_gradient(self, dy, trace.x, trace.y_shape)
        dx = ops.conv_backward_input(dy, self.weight.data, trace.x.shape, *trace.geometry)
        if self.padding_mode != "zeros":
            dx = pad_backward(dx, self._padding(), self.padding_mode)
        return dx, Conv.backprop_params(self, trace, dy)  # by class: a subclass's own may lead back here

    @follows_unbatched
    def backprop_params(self, trace: ConvTrace, dy: Array) -> Grads:
        dy = as_gradient(self, dy, trace.x, trace.y_shape)
        return self._grads(ops.conv_backward_weight(dy, trace.x, self.weight.shape, *trace.geometry), dy)

    def _padding(self) -> Padding:
        if self.padding == "same":
            return tuple(((span - 1) // 2, span // 2) for span in spans(self.kernel_size, self.dilation))
        return ((0, 0),) * self.rank if isinstance(self.padding, str) else padding_pairs(self.padding)

    def _geometry(self, x_shape: Sizes) -> Geometry:
        padding = self._padding()
        check_windows(self, x_shape, self.kernel_size, self.stride, padding, self.dilation)
        return self.stride, padding, self.dilation, self.groups


class Conv1d(Conv):
    """Convolution along signals of shape (B, C, L). Its base class has the equations."""

    rank = 1


class Conv2d(Conv):
    """Convolution over images of shape (B, C, H, W). Its base class has the equations."""

    rank = 2


class Conv3d(Conv):
    """Convolution over volumes of shape (B, C, D, H, W). Its base class has the equations."""

    rank = 3


class ConvTranspose(Filters):
    """A convolution run backwards, which enlarges: each input stamps a copy of the filters on the output.

    With weight (in_channels, out_channels / groups, *kernel_size), and j = i · stride + k · dilation − padding:

        y[o, j] = Σ weight[c, o, k] · x[c, i] + bias[o]         dx[c, i] = Σ weight[c, o, k] · dy[o, j]
                                                                dweight[c, o, k] = Σ x[c, i] · dy[o, j]

    A strided convolution takes several sizes to the same one. `output_padding` chooses which to return to.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int | Sequence[int]] = 0,
        output_padding: int | Sequence[int] = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: int | Sequence[int] = 1,
    ) -> None:
        self._configure(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding = axis_padding(self, padding, self.rank)
        self.output_padding = axis_sizes(self, "output_padding", output_padding, self.rank, least=0)
        if any(
            extra >= max(steps) for extra, *steps in zip(self.output_padding, self.stride, self.dilation, strict=True)
        ):
            raise ConfigError(
                f"{type(self).__name__} needs output_padding={output_padding} to be below "
                f"stride={stride} or dilation={dilation}."
            )
        self._draw(self.in_channels, self.out_channels, bias)

    @accepts_unbatched
    def traced_forward(self, x: Array) -> tuple[Array, ConvTrace]:
        x = self._input(x)
        geometry = self._geometry(x.shape)
        y = ops.conv_transpose(x, self.weight.data, data_of(self.bias), *geometry, self.output_padding)
        return y, ConvTrace(x, y.shape, geometry)

    @follows_unbatched
    def backprop(self, trace: ConvTrace, dy: Array) -> tuple[Array, Grads]:
        dy = as_gradient(self, dy, trace.x, trace.y_shape)
        dx = ops.conv_transpose_backward_input(dy, self.weight.data, trace.x.shape, *trace.geometry)
        return dx, ConvTranspose.backprop_params(self, trace, dy)  # by class, as in Conv

    @follows_unbatched
    def backprop_params(self, trace: ConvTrace, dy: Array) -> Grads:
        dy = as_gradient(self, dy, trace.x, trace.y_shape)
        return self._grads(ops.conv_transpose_backward_weight(dy, trace.x, self.weight.shape, *trace.geometry), dy)

    def _geometry(self, x_shape: Sizes) -> Geometry:
        padding = padding_pairs(self.padding)
        size = ops.transposed_size(
            x_shape[2:], self.kernel_size, self.stride, padding, self.dilation, self.output_padding
        )
        if min(*size, *x_shape[2:]) < 1:
            raise shape_error(self, "an input large enough that the padding leaves some output", x_shape, "Pad less.")
        return self.stride, padding, self.dilation, self.groups


class ConvTranspose1d(ConvTranspose):
    """Transposed convolution along signals of shape (B, C, L). Its base class has the equations."""

    rank = 1


class ConvTranspose2d(ConvTranspose):
    """Transposed convolution over images of shape (B, C, H, W). Its base class has the equations."""

    rank = 2


class ConvTranspose3d(ConvTranspose):
    """Transposed convolution over volumes of shape (B, C, D, H, W). Its base class has the equations."""

    rank = 3
