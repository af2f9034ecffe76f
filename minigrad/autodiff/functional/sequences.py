"""Attention, and one recurrent layer in one direction, on given weights. Sequences are batch first."""

from typing import Any

import numpy as np

from minigrad import random
from minigrad.autodiff.elementwise import array_like, astype, floats, where
from minigrad.autodiff.functional.activations import dropout, dropout_rate, softmax
from minigrad.autodiff.functional.arguments import has_gradient, optional, require
from minigrad.autodiff.pairs import Pair, pair
from minigrad.autodiff.products import matmul
from minigrad.autodiff.shapes import reshape
from minigrad.autodiff.tensor import value
from minigrad.backend.arrays import xp
from minigrad.errors import ConfigError, InputTypeError
from minigrad.ops import attention as attention_ops
from minigrad.ops import recurrent as ops
from minigrad.ops.indices import check_indices
from minigrad.ops.shapes import broadcasts

_attention = pair(
    attention_ops.attention,
    lambda dy, y, q, k, v, *settings: attention_ops.attention_backward(dy, q, k, v, *y, *settings),
    outputs=1,
)


def attention(
    q: Any, k: Any, v: Any, mask: Any = None, causal: bool = False, scale: float | None = None, dropout_p: float = 0.0
) -> Any:
    """y = softmax(scale · q · kᵀ + mask) · v, with q (B, heads, T, D), k (B, heads, S, D) and v (B, heads, S, Dv).

    `mask` broadcasts to (B, heads, T, S): True blocks a key, and floats are added and get a gradient. With `causal`,
    query t sees keys s ≤ t + S − T. A query that sees no key gives 0. `scale` defaults to 1 / √D.
    Dropout acts only while the tape is training.
    """
    q = floats(q)
    k, v = floats(k, q), floats(v, q)
    fits = q.ndim == k.ndim == v.ndim == 4 and k.shape == (*q.shape[:2], v.shape[2], q.shape[3])
    expected = "q (B, heads, T, D), k (B, heads, S, D) and v (B, heads, S, Dv)"
    require(fits and v.shape[:2] == q.shape[:2], "attention", expected, q=q, k=k, v=v)
    scale, p = float(q.shape[3] ** -0.5 if scale is None else scale), dropout_rate(dropout_p, None)
    mask = None if mask is None else _additive(array_like(mask, q), q, (*q.shape[:3], k.shape[2]))
    if has_gradient(mask):  # the op gives none
        return matmul(dropout(attention_weights(q, k, mask, causal, scale), p), v)
    return _attention(q, k, v, mask, bool(causal), scale, p, random.next_key() if p else 0)


def attention_weights(q: Any, k: Any, mask: Any, causal: bool, scale: float) -> Any:
    """All (B, heads, T, S) weights, out of the tape's own steps."""
    scores = matmul(q * scale, k.swapaxes(2, 3))
    queries, keys = scores.shape[2:]
    if mask is not None:
        scores = scores + mask
    if causal:
        scores = where(xp(value(q)).tri(queries, keys, keys - queries, dtype=bool), scores, -np.inf)
    if mask is None and not (causal and queries > keys):
        return softmax(scores)
    blind = scores.max(-1, keepdims=True) == -np.inf
    return where(blind, 0, softmax(where(blind, 0, scores)))


def _additive(mask: Any, q: Any, scores: tuple[int, ...]) -> Any:
    if mask.dtype.kind not in "bf":
        raise InputTypeError(f"attention needs a mask of booleans (True blocks) or floats, but got {mask.dtype}.")
    require(broadcasts(mask.shape, scores), "attention", f"a mask that broadcasts to {scores}", mask=mask)
    mask = where(mask, q.dtype.type(-np.inf), q.dtype.type(0)) if mask.dtype == bool else mask
    return reshape(floats(mask, q), (1,) * (4 - mask.ndim) + mask.shape)


def _rnn_backward(needs: list[bool], dys: Any, y: Any, x: Any, h0: Any, *rest: Any) -> Any:
    weight_ih, weight_hh, _, _, lengths, nonlinearity = rest
    doutputs, dh = dys
    grads = ops.rnn_backward(doutputs, dh, x, h0, y[0], weight_ih, weight_hh, lengths, nonlinearity, needs[0])
    return *grads, grads[-1]


def _lstm_backward(needs: list[bool], dys: Any, y: Any, x: Any, h0: Any, c0: Any, *rest: Any) -> Any:
    (weight_ih, weight_hh, _, _, lengths), (outputs, _, _, gates, cells), (doutputs, dh, dc) = rest, y, dys
    grads = ops.lstm_backward(
        doutputs, dh, dc, x, h0, c0, outputs, gates, cells, weight_ih, weight_hh, lengths, needs[0]
    )
    return *grads, grads[-1]


def _gru_backward(needs: list[bool], dys: Any, y: Any, x: Any, h0: Any, *rest: Any) -> Any:
    (weight_ih, weight_hh, _, _, lengths), (outputs, _, gates), (doutputs, dh) = rest, y, dys
    return ops.gru_backward(doutputs, dh, x, h0, outputs, gates, weight_ih, weight_hh, lengths, needs[0])


_rnn = Pair("rnn", ops.rnn, _rnn_backward)
_lstm = Pair("lstm", ops.lstm, _lstm_backward, outputs=3)
_gru = Pair("gru", ops.gru, _gru_backward, outputs=2)
_reverse_steps = pair(ops.reverse_steps, lambda dy, y, x, lengths: ops.reverse_steps(dy, lengths))


def _sweep(
    joined: Pair, gates: int, x: Any, states: list[Any], weights: list[Any], lengths: Any, reverse: bool, *settings: Any
) -> Any:
    """Check everything, and run one recurrent op forwards or backwards along the sequence."""
    name, weight_ih = joined.name, floats(weights[0])
    x, rows = floats(x, weight_ih), len(weight_ih)
    fits = x.ndim == 3 and weight_ih.shape[1:] == x.shape[2:] and rows % gates == 0
    require(fits, name, f"x (B, T, I) and weight_ih ({gates} · H, I)", x=x, weight_ih=weight_ih)
    weight_hh = optional(name, "weight_hh", weights[1], (rows, rows // gates), x)
    biases = [optional(name, "biases", bias, (rows,), x) for bias in weights[2:]]
    zeros = xp(value(x)).zeros((len(x), rows // gates), x.dtype)
    states = [zeros if state is None else optional(name, "a state", state, zeros.shape, x) for state in states]
    if lengths is not None:
        lengths = astype(array_like(lengths, x), np.int64)
        require(lengths.shape == x.shape[:1], name, "one length for each sequence", x=x, lengths=lengths)
        check_indices(value(lengths), x.shape[1] + 1, None)
        # Padding may hold anything, and 0 · NaN would spoil the gradient of the weights.
        x = where((xp(value(x)).arange(x.shape[1]) < lengths[:, None])[..., None], x, 0)
    read = _reverse_steps(x, lengths) if reverse else x
    outputs, *ends = joined(read, *states, weight_ih, weight_hh, *biases, lengths, *settings)
    return _reverse_steps(outputs, lengths) if reverse else outputs, *ends


def rnn(
    x: Any,
    h0: Any,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    lengths: Any = None,
    nonlinearity: str = "tanh",
    reverse: bool = False,
) -> tuple[Any, Any]:
    """One sweep of `nn.RNN`: (outputs, h). The arguments are as for `lstm`."""
    if nonlinearity not in ops.NONLINEARITIES:
        raise ConfigError(f"rnn needs nonlinearity to be 'tanh' or 'relu', not {nonlinearity!r}.")
    return _sweep(_rnn, 1, x, [h0], [weight_ih, weight_hh, bias_ih, bias_hh], lengths, reverse, nonlinearity)


def lstm(
    x: Any,
    h0: Any,
    c0: Any,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    lengths: Any = None,
    reverse: bool = False,
) -> tuple[Any, Any, Any]:
    """One sweep of `nn.LSTM` over x (B, T, I): (outputs, h, c). The states are (B, H), or None for zeros.

    The weights are laid out as the layer's. Past its length a row keeps its state and outputs zeros; with `reverse`
    it is read from its last real step to its first.
    """
    return _sweep(_lstm, 4, x, [h0, c0], [weight_ih, weight_hh, bias_ih, bias_hh], lengths, reverse)


def gru(
    x: Any,
    h0: Any,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    lengths: Any = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """One sweep of `nn.GRU`: (outputs, h). The arguments are as for `lstm`."""
    return _sweep(_gru, 3, x, [h0], [weight_ih, weight_hh, bias_ih, bias_hh], lengths, reverse)
