"""The inference of each feed-forward layer and container, in the tape's own steps."""

from functools import reduce
from typing import Any

import numpy as np

from minigrad.autodiff import functional as F
from minigrad.autodiff.elementwise import floats
from minigrad.autodiff.functional.spatial import resample
from minigrad.autodiff.indexing import border
from minigrad.autodiff.pairs import Pair
from minigrad.nn import (
    activations,
    batch_norm,
    conv,
    dropout,
    elementwise,
    gated,
    linear,
    norm,
    padding,
    parallel,
    pool,
    recompute,
    reshape,
    sequential,
    softmax,
    taped,
    upsample,
    wrappers,
)
from minigrad.onnx.exporter.following import EXPORTERS, Exporter, register_exporter
from minigrad.ops import resample as resample_ops
from minigrad.ops.channels import per_channel

_IN_ONE_LINE: dict[type, Exporter] = {
    activations.ReLU: lambda layer, x: F.relu(x),
    activations.ReLU6: lambda layer, x: F.relu6(x),
    activations.Sigmoid: lambda layer, x: F.sigmoid(x),
    activations.Tanh: lambda layer, x: F.tanh(x),
    activations.LeakyReLU: lambda layer, x: F.leaky_relu(x, layer.negative_slope),
    activations.ELU: lambda layer, x: F.elu(x, layer.alpha),
    activations.SELU: lambda layer, x: F.selu(x),
    activations.GELU: lambda layer, x: F.gelu(x, layer.approximate),
    activations.SiLU: lambda layer, x: F.silu(x),
    activations.Mish: lambda layer, x: F.mish(x),
    activations.Softplus: lambda layer, x: F.softplus(x, layer.beta, layer.threshold),
    activations.Hardsigmoid: lambda layer, x: F.hardsigmoid(x),
    activations.Hardswish: lambda layer, x: F.hardswish(x),
    activations.Sine: lambda layer, x: np.sin(floats(x)),
    activations.Cosine: lambda layer, x: np.cos(floats(x)),
    softmax.Softmax: lambda layer, x: F.softmax(layer._tempered(floats(x)), layer.dim),
    softmax.LogSoftmax: lambda layer, x: F.log_softmax(x, layer.dim),
    linear.Linear: lambda layer, x: F.linear(x, layer.weight, layer.bias),
    elementwise.Bias: lambda layer, x: floats(x, layer.bias) + layer.bias,
    elementwise.Scale: lambda layer, x: floats(x, layer.weight) * layer.weight,
    elementwise.Swish: lambda layer, x: floats(x, layer.beta) * F.sigmoid(floats(x, layer.beta) * layer.beta),
    elementwise.DyT: lambda layer, x: layer.weight * np.tanh(layer.alpha * floats(x, layer.alpha)) + layer.bias,
    elementwise.PReLU: lambda layer, x: F.prelu(floats(x, layer.weight), per_channel(layer.weight, x)),
    gated.GLU: lambda layer, x: F.glu(x, layer.dim),
    gated.Gated: lambda layer, x: layer.activation(layer.gate(x)) * layer.signal(x),
    dropout.Dropout: lambda layer, x: floats(x),
    norm.RMSDiv: lambda layer, x: F.rms_norm(x, None, layer.eps),
    padding.Pad: lambda layer, x: border(floats(x), layer._padding(), layer.mode, layer.value),
    reshape.Identity: lambda layer, x: x,
    reshape.Reshape: lambda layer, x: x.reshape(layer._output_shape(x)),
    sequential.Sequential: lambda layers, x: reduce(lambda h, layer: layer(h), layers, x),
    **dict.fromkeys((wrappers.Wrapper, wrappers.Frozen, recompute.Recompute), lambda layer, x: layer.module(x)),
}
EXPORTERS.update(_IN_ONE_LINE)


@register_exporter(taped.Taped)
def _taped(layer: Any, x: Any) -> Any:
    return layer.forward(x)


@register_exporter(wrappers.Residual)
def _residual(layer: Any, x: Any) -> Any:
    y = floats(layer.module(x))
    return y + floats(x if layer.shortcut is None else layer.shortcut(x), y)


@register_exporter(parallel.Parallel)
def _parallel(layer: Any, x: Any) -> Any:
    outputs = [floats(branch(x)) for branch in layer._branches().values()]
    if len({y.dtype for y in outputs}) > 1:
        like = next(iter(layer.parameters().values()), outputs[0])
        outputs = [floats(y, like) for y in outputs]
    return reduce(np.add, outputs) if layer.join == "sum" else np.concatenate(outputs, layer._axis(outputs[0]))


@register_exporter(conv.Conv)
def _conv(layer: Any, x: Any) -> Any:
    sides = layer._padding()
    if layer.padding_mode != "zeros":
        x, sides = border(floats(x, layer.weight), sides, layer.padding_mode, 0), 0
    return F.conv(x, layer.weight, layer.bias, layer.stride, sides, layer.dilation, layer.groups)


@register_exporter(conv.ConvTranspose)
def _conv_transpose(layer: Any, x: Any) -> Any:
    geometry = layer.stride, layer.padding, layer.output_padding, layer.groups, layer.dilation
    return F.conv_transpose(x, layer.weight, layer.bias, *geometry)


def _windows(layer: Any) -> tuple[Any, Any, Any, Any, bool]:
    return layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.ceil_mode


@register_exporter(pool.MaxPool)
def _max_pool(layer: Any, x: Any) -> Any:
    return F.max_pool(floats(x), *_windows(layer))


@register_exporter(pool.AvgPool)
def _avg_pool(layer: Any, x: Any) -> Any:
    if layer.divisor_override:
        return F.sum_pool(x, *_windows(layer)) / layer.divisor_override
    return F.avg_pool(x, *_windows(layer), count_include_pad=layer.count_include_pad)


@register_exporter(pool.AdaptiveAvgPool)
def _adaptive_avg_pool(layer: Any, x: Any) -> Any:
    return F.adaptive_avg_pool(x, [new or old for new, old in zip(layer.output_size, x.shape[2:], strict=True)])


_resize = Pair("resize", lambda x, stencils, attributes: resample_ops.resample(x, stencils), None)


@register_exporter(upsample.Upsample)
def _upsample(layer: Any, x: Any) -> Any:
    """Enlarging by whole factors is ONNX's Resize. Other sizes are gathered: runtimes round in their own ways."""
    x, stencils = floats(x), layer._stencils(x.shape)
    whole = all(stencil.outputs % stencil.inputs == 0 for stencil in stencils)
    whole = whole and (layer.scale_factor is None or not np.mod(layer.scale_factor, 1).any())
    if whole and layer.mode.endswith("linear"):
        coordinates = "align_corners" if layer.align_corners else "half_pixel"
        return _resize(x, stencils, {"mode": "linear", "coordinate_transformation_mode": coordinates})
    if whole and all((np.bincount(stencil.sources) * stencil.inputs == stencil.outputs).all() for stencil in stencils):
        return _resize(x, stencils, {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"})
    return resample(x, stencils)


_running_batch_norm = Pair(
    "running_batch_norm",
    lambda x, weight, bias, mean, variance, eps, momentum: F.batch_norm(x, mean, variance, weight, bias, eps),
    None,
)


@register_exporter(batch_norm.BatchNorm, batch_norm.InstanceNorm)
def _channel_norm(layer: Any, x: Any) -> Any:
    if layer.track_running_stats:
        arrays = layer.weight, layer.bias, layer.running_mean, layer.running_var
        momentum = 0.1 if layer.momentum is None else layer.momentum
        return _running_batch_norm(floats(x, layer.running_mean), *arrays, layer.eps, momentum)
    normalize = F.batch_norm if isinstance(layer, batch_norm.BatchNorm) else F.instance_norm
    return normalize(floats(x, layer.weight), weight=layer.weight, bias=layer.bias, eps=layer.eps)


@register_exporter(norm.GroupNorm)
def _group_norm(layer: Any, x: Any) -> Any:
    return F.group_norm(floats(x, layer.weight), layer.num_groups, layer.weight, layer.bias, layer.eps)


@register_exporter(norm.LayerNorm)
def _layer_norm(layer: Any, x: Any) -> Any:
    return F.layer_norm(floats(x, layer.weight), layer.weight, layer.bias, layer.eps, -len(layer.normalized_shape))


@register_exporter(norm.RMSNorm)
def _rms_norm(layer: Any, x: Any) -> Any:
    x = floats(x, layer.weight)
    eps = float(np.finfo(x.dtype).eps) if layer.eps is None else layer.eps
    return F.rms_norm(x, layer.weight, eps, -len(layer.normalized_shape))
