"""The ops that ONNX has operators of its own for: dense, convolution, pooling, norms."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from minigrad.autodiff import functional as F
from minigrad.autodiff.graph import FOLLOWED, value
from minigrad.autodiff.tensor import Tensor
from minigrad.backend.arrays import Array, to_numpy
from minigrad.onnx.exporter.graph import Graph, int64, lowers
from minigrad.ops import pool
from minigrad.ops.channels import other_axes, per_channel
from minigrad.ops.pad import pad
from minigrad.ops.positions import positions
from minigrad.ops.resample import Stencil, averaging, copying, linear, resample
from minigrad.ops.windows import Padding, Sizes


@lowers("linear")
def _linear(graph: Graph, y: Array, x: Any, weight: Any, bias: Any) -> Any:
    if x.ndim == 2:
        return graph.node("Gemm", x, weight, bias, transB=1)
    product = F.matmul(x, weight.T)
    return product if bias is None else product + bias


def _window(kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes) -> dict[str, Any]:
    before, after = zip(*padding, strict=True)
    return {"kernel_shape": [*kernel], "strides": [*stride], "pads": [*before, *after], "dilations": [*dilation]}


@lowers("conv")
def _conv(graph: Graph, y: Array, x: Any, weight: Any, bias: Any, *geometry: Any) -> str:
    stride, padding, dilation, groups = geometry
    return graph.node("Conv", x, weight, bias, group=groups, **_window(weight.shape[2:], stride, padding, dilation))


@lowers("conv_transpose")
def _conv_transpose(graph: Graph, y: Array, x: Any, weight: Any, bias: Any, *geometry: Any) -> Any:
    stride, padding, dilation, groups, extra = geometry
    if np.less(extra, stride).all():
        window = _window(weight.shape[2:], stride, padding, dilation)
        return graph.node("ConvTranspose", x, weight, bias, group=groups, output_padding=[*extra], **window)
    # Runtimes refuse an output padding as long as the stride. So take the whole output, and crop or extend it.
    whole = F.conv_transpose(x, weight, None, stride, groups=groups, dilation=dilation)
    sides = tuple((-before, more - after) for (before, after), more in zip(padding, extra, strict=True))
    return _affine(pad(whole, sides, "constant", 0), None, bias)


def _pool(graph: Graph, operator: str, x: Any, fill: float, geometry: Sequence[Any], **attributes: Any) -> str:
    kernel, stride, padding, dilation = geometry
    if _outreaches(kernel, padding):
        x, padding = pad(x, padding, "constant", fill), ((0, 0),) * len(kernel)
    return graph.node(operator, x, **_window(kernel, stride, padding, dilation), **attributes)


def _outreaches(kernel: Sizes, padding: Padding) -> bool:
    """Whether the padding is as long as the kernel, as it may be for a dilated one. Runtimes refuse that."""
    return any(max(sides) >= size for size, sides in zip(kernel, padding, strict=True))


@lowers("max_pool")
def _max_pool(graph: Graph, y: Array, x: Any, *geometry: Any) -> str:
    return _pool(graph, "MaxPool", x, -np.inf if y.dtype.kind == "f" else np.iinfo(y.dtype).min, geometry)


@lowers("sum_pool")
def _sum_pool(graph: Graph, y: Array, x: Any, *geometry: Any) -> Any:
    return graph.tensor(_pool(graph, "AveragePool", x, 0, geometry, count_include_pad=1), y) * prod(geometry[0])


@lowers("avg_pool")
def _avg_pool(graph: Graph, y: Array, x: Any, *geometry: Any) -> Any:
    (kernel, _, padding, _), counted = geometry[:4], geometry[4]
    if counted == padding or not (np.any(counted) or _outreaches(kernel, padding)):
        return _pool(graph, "AveragePool", x, 0, geometry[:4], count_include_pad=int(counted == padding))
    # Only some of the padding counts. Pooling ones shows each window's divisor.
    ones = np.ones((1, 1, *x.shape[2:]))
    shares = pool.avg_pool(ones, *geometry) / np.maximum(pool.sum_pool(ones, *geometry[:4]), 1)
    return F.sum_pool(x, *geometry[:4]) * shares.astype(y.dtype)


@lowers("adaptive_avg_pool")
def _adaptive_avg_pool(graph: Graph, y: Array, x: Any, size: Sizes) -> Any:
    if max(size) == 1:
        return graph.node("GlobalAveragePool", x)
    kernel, left_over = np.divmod(x.shape[2:], size)
    return resample(x, list(map(averaging, x.shape[2:], size))) if left_over.any() else F.avg_pool(x, kernel)


_RESIZES: list[tuple[Any, dict[str, Any]]] = [
    (
        lambda inputs, outputs: copying(inputs, np.arange(inputs).repeat(outputs // inputs)),
        {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    ),
    (
        lambda inputs, outputs: linear(inputs, outputs, inputs / outputs, False),
        {"mode": "linear", "coordinate_transformation_mode": "half_pixel"},
    ),
    (
        lambda inputs, outputs: linear(inputs, outputs, inputs / outputs, True),
        {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
    ),
]


def _is_enlarging(stencil: Stencil, kind: Any) -> bool:
    if not stencil.inputs or not stencil.outputs or stencil.outputs % stencil.inputs:
        return False
    other = kind(stencil.inputs, stencil.outputs)
    same = np.array_equal(stencil.targets, other.targets) and np.array_equal(stencil.sources, other.sources)
    return same and np.allclose(stencil.weights, other.weights, rtol=0, atol=1e-9)


@lowers("resample")
def _resample(graph: Graph, y: Array, x: Any, stencils: Sequence[Stencil]) -> Any:
    """Enlarging by whole factors is ONNX's Resize. Other sizes are gathered: runtimes round in their own ways."""
    if len(stencils) == x.ndim - 2:
        for kind, attributes in _RESIZES:
            if all(_is_enlarging(stencil, kind) for stencil in stencils):
                scales = np.array([1, 1, *(stencil.outputs / stencil.inputs for stencil in stencils)], np.float32)
                return graph.node("Resize", x, None, scales, **attributes)
    for axis, stencil in enumerate(stencils, x.ndim - len(stencils)):
        terms = []
        for targets, sources, weights in stencil.rounds:
            all_sources, all_weights = np.zeros(stencil.outputs, np.int64), np.zeros(stencil.outputs, y.dtype)
            all_sources[targets], all_weights[targets] = sources, weights
            term = np.take(x, all_sources, axis)
            terms.append(
                term if (all_weights == 1).all() else term * all_weights.reshape(-1, *[1] * (x.ndim - axis - 1))
            )
        x = sum(terms[1:], terms[0])
    return x


def _or_filled(array: Any, size: int, fill: float, like: Array) -> Any:
    return np.full(size, fill, like.dtype) if array is None else array


def _affine(x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else x * per_channel(weight, x)
    return x if bias is None else x + per_channel(bias, x)


@lowers("layer_norm")
def _layer_norm(graph: Graph, y: Array, x: Any, weight: Any, bias: Any, eps: float) -> str:
    return graph.node("LayerNormalization", x, _or_filled(weight, y.shape[-1], 1, y), bias, epsilon=eps)


@lowers("rms_norm")
def _rms_norm(graph: Graph, y: Array, x: Any, weight: Any, eps: float) -> Any:
    normalized = x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
    return normalized if weight is None else normalized * weight


@lowers("group_norm")
def _group_norm(graph: Graph, y: Array, x: Any, groups: int, weight: Any, bias: Any, eps: float) -> Any:
    if groups == y.shape[1] and y.ndim > 2:
        affine = _or_filled(weight, groups, 1, y), _or_filled(bias, groups, 0, y)
        return graph.node("InstanceNormalization", x, *affine, epsilon=eps)
    return _affine(F.instance_norm(x.reshape(len(y), groups, -1), eps=eps).reshape(y.shape), weight, bias)


@lowers("normalize_channels")
def _batch_norm(graph: Graph, y: Array, x: Any, weight: Any, bias: Any, mean: Any, variance: Any, eps: float) -> Any:
    if mean is None:
        centred = x - x.mean(other_axes(y), keepdims=True)
        return _affine(centred / np.sqrt((centred * centred).mean(other_axes(y), keepdims=True) + eps), weight, bias)
    affine = _or_filled(weight, y.shape[1], 1, y), _or_filled(bias, y.shape[1], 0, y)
    # ONNX's momentum weights the old statistic, and ours the new one.
    kept = 1 - graph.momenta.get(id(value(mean)), 0.1)
    return graph.node("BatchNormalization", x, *affine, mean, variance, epsilon=eps, momentum=kept)


@lowers("attention")
def _attention(graph: Graph, y: Array, q: Any, k: Any, v: Any, mask: Any, causal: bool, scale: float, *_: Any) -> Any:
    scores = F.matmul(q * scale, k.swapaxes(2, 3))
    queries, keys = scores.shape[2:]
    if mask is not None:
        scores = scores + mask
    if causal:
        scores = np.where(positions(k, 2, 0) <= positions(q, 2, keys - queries)[:, None], scores, -np.inf)
    if mask is None and not (causal and queries > keys):
        return F.matmul(F.softmax(scores), v)
    blind = scores.max(-1, keepdims=True) == -np.inf
    return F.matmul(np.where(blind, 0, F.softmax(np.where(blind, 0, scores))), v)


@lowers("positions")
def _positions(graph: Graph, y: Array, x: Any, axis: int, start: int) -> str:
    return graph.node("Range", np.int64(start), np.int64(start + len(y)), np.int64(1))


@lowers("reverse_steps")
def _reverse_steps(graph: Graph, y: Array, x: Any, lengths: Any) -> Any:
    if lengths is None:
        return x[:, ::-1]
    step, ends = np.arange(y.shape[1]), lengths[:, None]
    return np.take_along_axis(x, np.where(step < ends, ends - 1 - step, step)[..., None], 1)


def _recurrent(
    graph: Graph,
    operator: str,
    order: Sequence[int],
    x: Any,
    states: Sequence[Any],
    rest: Sequence[Any],
    **attributes: Any,
) -> list[Any]:
    """ONNX has time first, an axis for the directions, and the gates in another `order`."""
    weight_ih, weight_hh, *biases, lengths = rest
    size = states[0].shape[1]
    rows = np.concatenate([np.arange(size) + gate * size for gate in order])

    def reordered(array: Any) -> Any:
        follows_input = isinstance(array, Tensor) and array.sources & FOLLOWED
        return (array if follows_input else to_numpy(value(array)))[None, rows]

    bias = None
    if any(given is not None for given in biases):
        bias = np.concatenate([reordered(_or_filled(given, len(rows), 0, x)) for given in biases], 1)
    outputs, *ends = graph.node(
        operator,
        x.swapaxes(0, 1),
        reordered(weight_ih),
        reordered(weight_hh),
        bias,
        None if lengths is None else graph.cast(lengths, np.int32),
        *[state[None] if isinstance(state, Tensor) or state.any() else None for state in states],
        hidden_size=size,
        outputs=1 + len(states),
        **attributes,
    )
    outputs = graph.node("Transpose", graph.node("Squeeze", outputs, int64([1])), perm=[1, 0, 2])
    ends = [graph.node("Squeeze", end, int64([0])) for end in ends]
    if lengths is not None:  # ONNX does not say what state an empty sequence ends in
        empty = lengths[:, None] == 0
        ends = [graph.node("Where", empty, state, end) for state, end in zip(states, ends, strict=True)]
    return [outputs, *ends]


@lowers("rnn")
def _rnn(graph: Graph, y: Array, x: Any, h0: Any, *rest: Any) -> list[Any]:
    return _recurrent(graph, "RNN", [0], x, [h0], rest[:-1], activations=[rest[-1].capitalize()])


@lowers("lstm")
def _lstm(graph: Graph, y: Array, x: Any, h0: Any, c0: Any, *rest: Any) -> list[Any]:
    return _recurrent(graph, "LSTM", [0, 3, 1, 2], x, [h0, c0], rest)  # i o f g


@lowers("gru")
def _gru(graph: Graph, y: Array, x: Any, h0: Any, *rest: Any) -> list[Any]:
    return _recurrent(graph, "GRU", [1, 0, 2], x, [h0], rest, linear_before_reset=1)  # z r n
