"""The inference of the embedding, recurrent, attention and position layers, in the tape's own steps."""

from typing import Any

import numpy as np

from minigrad.autodiff import functional as F
from minigrad.autodiff.elementwise import array_like, floats
from minigrad.autodiff.tensor import value
from minigrad.nn import attention, embedding, last_step, positions, recurrent, transformer
from minigrad.nn.sequence_checks import repack, tuple_size
from minigrad.onnx.exporter.following import register_exporter
from minigrad.ops.attention import merge_heads, split_heads
from minigrad.ops.positions import waves


def _items(given: Any, count: int) -> tuple[Any, ...]:
    """The input's items, padded with None. The layer's own `forward` has already checked them."""
    return (*(given if isinstance(given, tuple) else (given,)), *[None] * count)[:count]


@register_exporter(embedding.Embedding)
def _embedding(layer: Any, ids: Any) -> Any:
    return F.embedding(ids, layer.weight)


@register_exporter(positions.LearnedPositions)
def _learned_positions(layer: Any, x: Any) -> Any:
    return floats(x, layer.weight) + layer.weight[: x.shape[1]]


@register_exporter(positions.SinusoidalPositions)
def _sinusoidal_positions(layer: Any, x: Any) -> Any:
    x = floats(x)
    return x + positions.SinusoidalPositions.traced_forward(layer, np.zeros_like(x, shape=(1, *x.shape[1:])))[0]


@register_exporter(positions.RotaryPositions)
def _rotate(layer: Any, x: Any, start: int = 0) -> Any:
    x = floats(x)
    sin, cos = waves(value(x), start, layer.base)
    a, b = (x[..., 0::2], x[..., 1::2]) if layer.interleaved else np.split(x, 2, -1)
    turned = [a * cos - b * sin, a * sin + b * cos]
    return np.stack(turned, -1).reshape(x.shape) if layer.interleaved else np.concatenate(turned, -1)


@register_exporter(last_step.LastStep)
def _last_step(layer: Any, given: Any) -> Any:
    x, lengths = _items(given, 2)
    x = floats(x)
    if lengths is None:
        last = x[:, -1]
    else:
        last = np.take_along_axis(x, array_like(lengths, x).astype(np.int64)[:, None, None] - 1, 1)[:, 0]
    half = x.shape[2] // 2
    return np.concatenate([last[:, :half], x[:, 0, half:]], 1) if layer.bidirectional else last


@register_exporter(recurrent.Recurrent)
def _recurrent(layer: Any, given: Any) -> Any:
    x, state, lengths = _items(given, 3)
    parts, ends = _items(state, layer._state_parts), []
    run: Any = F.lstm if isinstance(layer, recurrent.LSTM) else F.gru if isinstance(layer, recurrent.GRU) else F.rnn
    settings = {"nonlinearity": layer.nonlinearity} if run is F.rnn else {}
    for depth in range(layer.num_layers):
        halves = []
        for reverse in range(layer._directions):
            sweep = depth * layer._directions + reverse
            start = [None if part is None else part[sweep] for part in parts]
            weights = [getattr(layer, name) for name in layer._names(sweep)]
            outputs, *end = run(x, *start, *weights, lengths, reverse=bool(reverse), **settings)
            halves.append(outputs)
            ends.append(end)
        x = np.concatenate(halves, 2) if layer.bidirectional else halves[0]
    states = tuple(np.stack(part) for part in zip(*ends, strict=True))
    return (x, states if len(states) > 1 else states[0]) if isinstance(given, tuple) else x


@register_exporter(attention.MultiheadAttention)
def _attention(layer: Any, given: Any) -> Any:
    if tuple_size(given) <= 2:
        x, mask = _items(given, 2)
        projected = np.split(F.linear(x, layer.in_proj_weight, layer.in_proj_bias), 3, -1)
    else:
        *inputs, mask = _items(given, 4)
        packed = layer.in_proj_weight
        weights = [getattr(layer, f"{name}_proj_weight") for name in "qkv"] if packed is None else np.split(packed, 3)
        biases = [None] * 3 if layer.in_proj_bias is None else np.split(layer.in_proj_bias, 3)
        projected = list(map(F.linear, inputs, weights, biases))
    q, k, v = (split_heads(x, layer.num_heads) for x in projected)
    if layer.rotary is not None:
        q, k = _rotate(layer.rotary, q, layer._first_query(q, k)), _rotate(layer.rotary, k)
    return layer.out_proj(merge_heads(F.attention(q, k, v, _additive(mask, q), layer.causal)))


def _additive(mask: Any, q: Any) -> Any:
    """An `nn.Mask` as one array of floats that broadcasts to the scores."""
    padding, pairs = (None if part is None else _as_floats(array_like(part, q), q) for part in _items(mask, 2))
    if padding is not None:
        padding = padding[:, None, None]
    if pairs is None:
        return padding
    if pairs.ndim == 3:
        pairs = pairs.reshape(*q.shape[:2], *pairs.shape[1:])
    return pairs if padding is None else pairs + padding


def _as_floats(mask: Any, like: Any) -> Any:
    return np.where(mask, like.dtype.type(-np.inf), like.dtype.type(0)) if mask.dtype == bool else floats(mask, like)


def _sublayer(layer: Any, norm: Any, branch: Any, x: Any, *rest: Any) -> Any:
    read = norm(x) if layer.norm_first else x
    y = x + branch((read, *rest) if rest else read)
    return y if layer.norm_first else norm(y)


@register_exporter(transformer.TransformerLayer)
def _transformer_layer(layer: Any, given: Any) -> Any:
    decodes = isinstance(layer, transformer.TransformerDecoderLayer)
    x, *rest = _items(given, 4)
    x = _sublayer(layer, layer.norm1, layer.self_attn, floats(x, layer.linear1.weight), rest[decodes])
    if decodes:
        memory, _, memory_mask = rest
        x = _sublayer(layer, layer.norm2, layer.multihead_attn, x, memory, memory, memory_mask)
    x = _sublayer(layer, layer.norm3 if decodes else layer.norm2, layer._feed_forward(), x)
    return repack(tuple_size(given), x, *rest)
