"""Attention, and one recurrent layer in one direction, on given weights. Sequences are batch first."""

from typing import Any

import numpy as np

from minigrad import random
from minigrad.autodiff.elementwise import array_like, astype, floats, where
from minigrad.autodiff.functional.activations import dropout_rate
from minigrad.autodiff.functional.arguments import axis_of, optional, require
from minigrad.autodiff.graph import value
from minigrad.autodiff.shapes import reshape
from minigrad.backend.arrays import xp
from minigrad.core import past
from minigrad.errors import ConfigError, InputTypeError
from minigrad.ops import positions as position_ops
from minigrad.ops import recurrent as ops
from minigrad.ops.grouped_attention import grouped_attention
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

    k and v may have fewer heads, a divisor of q's: neighbouring heads of queries then share one. Inside
    `nn.KVCache.extend`, the new keys and values of self-attention are cached, and follow those of the earlier tokens.
    """
    q = floats(q)
    k, v = floats(k, q), floats(v, q)
    fits = q.ndim == k.ndim == v.ndim == 4 and k.shape == (len(q), *v.shape[1:3], q.shape[3]) and len(v) == len(q)
    expected = "q (B, heads, T, D), k (B, heads, S, D) and v (B, heads, S, Dv), or a divisor of the heads in k and v"
    shared = fits and (k.shape[1] == q.shape[1] or (0 < k.shape[1] < q.shape[1] and q.shape[1] % k.shape[1] == 0))
    require(shared, "attention", expected, q=q, k=k, v=v)
    if past.is_caching():
        k, v = _cached(q, k, v, mask, causal)
    scale, p = float(q.shape[3] ** -0.5 if scale is None else scale), dropout_rate(dropout_p, None)
    mask = None if mask is None else _additive(array_like(mask, q), q, (*q.shape[:3], k.shape[2]))
    return grouped_attention(q, k, v, mask, bool(causal), scale, p, random.next_key() if p else 0)[0]


def _cached(q: Any, k: Any, v: Any, mask: Any, causal: bool) -> tuple[Any, Any]:
    """Self-attention brings a key for each query, and is causal or has a mask that covers the cached keys too."""
    covered = mask is not None and np.shape(mask)[-1:] == (past.first_position() + k.shape[2],)
    if q.shape[2] == k.shape[2] and (causal or covered):
        return past.append(attention, k, v)
    past.recall(attention)
    past.remember(past.Entry(attention, None, None))
    return k, v


def with_past(k: Any, v: Any) -> tuple[Any, Any]:
    """For attention that is written by hand: the keys and values (B, ..., S, D) of all the tokens so far.

    Inside `nn.KVCache.extend`, k and v (B, ..., T, D) are cached, and come back after those of the earlier tokens.
    Elsewhere they come back as they are. Do not write to the results, or keep them beyond the call.
    """
    k, v = floats(k), floats(v)
    require(k.ndim >= 3 and k.shape[:-1] == v.shape[:-1], "with_past", "k and v (B, ..., T, D)", k=k, v=v)
    return past.append(with_past, k, v) if past.is_caching() else (k, v)


def positions(x: Any, axis: int = 1) -> Any:
    """Where the tokens along an axis of x stand: 0, 1, 2, ..., or inside `nn.KVCache.extend` after the cached ones."""
    x = x if hasattr(x, "shape") else np.asarray(x)
    return position_ops.positions(x, axis_of(x, axis), past.first_position())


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
