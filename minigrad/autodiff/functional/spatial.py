"""Convolution and pooling of x (B, C, *spatial), of any rank.

`kernel_size`, `stride` and `dilation` are one number, or one for each spatial axis. `padding` is one number, or for
each axis a number or a (before, after) pair.
"""

from typing import Any

from minigrad.autodiff.elementwise import array_like, floats
from minigrad.autodiff.functional.arguments import each_axis, each_side, optional, require
from minigrad.ops import conv as conv_ops
from minigrad.ops import pool as pool_ops
from minigrad.ops import resample as resample_ops
from minigrad.ops.windows import Padding, Sizes, ceil_padding, output_size


def _geometry(rank: int, stride: Any, padding: Any, dilation: Any) -> tuple[Sizes, Padding, Sizes]:
    return each_axis("stride", stride, rank), each_side(padding, rank), each_axis("dilation", dilation, rank)


def _check_windows(function: str, x: Any, kernel: Sizes, *geometry: Any) -> None:
    fits = min(output_size(x.shape[2:], kernel, *geometry)) > 0
    require(fits, function, f"an input at least as large as its kernel {kernel}", x=x)


def _filters(function: str, x: Any, weight: Any, groups: int) -> tuple[Any, Any]:
    weight = floats(weight)
    x = floats(x, weight)
    fits = x.ndim == weight.ndim > 2 and groups > 0 and len(weight) % groups == 0
    require(fits, function, f"x (B, C, *spatial) and filters of its rank in {groups} equal groups", x=x, weight=weight)
    return x, weight


def conv(
    x: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Any:
    """Convolution with weight (O, C / groups, *kernel) and bias (O,)."""
    x, weight = _filters("conv", x, weight, groups)
    require(x.shape[1] == weight.shape[1] * groups, "conv", "weight (O, C / groups, ...)", x=x, weight=weight)
    geometry = _geometry(x.ndim - 2, stride, padding, dilation)
    _check_windows("conv", x, weight.shape[2:], *geometry)
    return conv_ops.conv(x, weight, optional("conv", "bias", bias, weight.shape[:1], weight), *geometry, int(groups))


def conv_transpose(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    """Transposed convolution with weight (C, O / groups, *kernel) and bias (O,)."""
    x, weight = _filters("conv_transpose", x, weight, groups)
    require(x.shape[1] == len(weight), "conv_transpose", "weight (C, O / groups, ...)", x=x, weight=weight)
    geometry = _geometry(x.ndim - 2, stride, padding, dilation)
    extra = each_axis("output_padding", output_padding, x.ndim - 2, least=0)
    size = conv_ops.transposed_size(x.shape[2:], weight.shape[2:], *geometry, extra)
    require(min(size) > 0, "conv_transpose", "padding that leaves some output", x=x, weight=weight)
    bias = optional("conv_transpose", "bias", bias, (weight.shape[1] * groups,), weight)
    return conv_ops.conv_transpose(x, weight, bias, *geometry, int(groups), extra)


def _windows(function: str, x: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Any:
    require(x.ndim > 2, function, "x (B, C, *spatial)", x=x)
    kernel = each_axis("kernel_size", kernel_size, x.ndim - 2)
    stride, padding, dilation = _geometry(x.ndim - 2, kernel if stride is None else stride, padding, dilation)
    if ceil_mode:
        padding = ceil_padding(x.shape[2:], kernel, stride, padding, dilation)
    _check_windows(function, x, kernel, stride, padding, dilation)
    return kernel, stride, padding, dilation


def max_pool(
    x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Any:
    """The largest entry of each window. `stride` defaults to the kernel."""
    x = array_like(x)
    return pool_ops.max_pool(x, *_windows("max_pool", x, kernel_size, stride, padding, dilation, ceil_mode))[0]


def sum_pool(
    x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Any:
    """The sum of each window."""
    x = floats(x)
    return pool_ops.sum_pool(x, *_windows("sum_pool", x, kernel_size, stride, padding, dilation, ceil_mode))


def avg_pool(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """The mean of each window. Padding counts as zeros, unless `count_include_pad` is False."""
    x = floats(x)
    geometry = _windows("avg_pool", x, kernel_size, stride, padding, dilation, ceil_mode)
    return pool_ops.avg_pool(x, *geometry, each_side(padding if count_include_pad else 0, x.ndim - 2))


def adaptive_avg_pool(x: Any, output_size: Any) -> Any:
    """The means of `output_size` nearly equal bins along each spatial axis."""
    x = floats(x)
    require(x.ndim > 2 and 0 not in x.shape[2:], "adaptive_avg_pool", "x (B, C, *spatial), not empty", x=x)
    return resample_ops.adaptive_avg_pool(x, each_axis("output_size", output_size, x.ndim - 2))
