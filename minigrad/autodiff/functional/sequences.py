"""Attention, and one recurrent layer in one direction, on given weights. Sequences are batch first."""

from typing import Any

import numpy as np

from minigrad import random
from minigrad.autodiff.elementwise import array_like, astype, floats, where
from minigrad.autodiff.functional.activations import dropout_rate
from minigrad.autodiff.functional.arguments import optional, require
from minigrad.autodiff.graph import value
from minigrad.autodiff.shapes import reshape
from minigrad.backend.arrays import xp
from minigrad.errors import ConfigError, InputTypeError
from minigrad.ops import attention as attention_ops
from minigrad.ops import recurrent as ops
from minigrad.ops.indices import check_indices
from minigrad.ops.op import Op
from minigrad.ops.shapes import broadcasts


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
    return attention_ops.attention(q, k, v, mask, bool(causal), scale, p, random.next_key() if p else 0)[0]


def _additive(mask: Any, q: Any, scores: tuple[int, ...]) -> Any:
    if mask.dtype.kind not in "bf":
        raise InputTypeError(f"attention needs a mask of booleans (True blocks) or floats, but got {mask.dtype}.")
    require(broadcasts(mask.shape, scores), "attention", f"a mask that broadcasts to {scores}", mask=mask)
    mask = where(mask, q.dtype.type(-np.inf), q.dtype.type(0)) if mask.dtype == bool else mask
    return reshape(floats(mask, q), (1,) * (4 - mask.ndim) + mask.shape)


def _sweep(
    op: Op, gates: int, x: Any, states: list[Any], weights: list[Any], lengths: Any, reverse: bool, *settings: Any
) -> Any:
    """Check everything, and run one recurrent op forwards or backwards along the sequence."""
    name, weight_ih = op.name, floats(weights[0])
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
    read = ops.reverse_steps(x, lengths) if reverse else x
    outputs, *ends = op(read, *states, weight_ih, weight_hh, *biases, lengths, *settings)[: 1 + len(states)]
    return ops.reverse_steps(outputs, lengths) if reverse else outputs, *ends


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
    return _sweep(ops.rnn, 1, x, [h0], [weight_ih, weight_hh, bias_ih, bias_hh], lengths, reverse, nonlinearity)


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
    return _sweep(ops.lstm, 4, x, [h0, c0], [weight_ih, weight_hh, bias_ih, bias_hh], lengths, reverse)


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
    return _sweep(ops.gru, 3, x, [h0], [weight_ih, weight_hh, bias_ih, bias_hh], lengths, reverse)
