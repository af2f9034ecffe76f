"""One recurrent layer in one direction, and backpropagation through time.

Shapes: x (B, T, I), outputs (B, T, H), states and their gradients (B, H). `lengths` is None, or int64 (B,): past
its length a row keeps its state, and its outputs, gates and cells are zeros.

Only the product with the previous state has to wait for the step before. The products with x, and all gradients of
the weights, are each one large product outside the loop.
"""

from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, xp
from minigrad.ops.activations import relu, sigmoid, sigmoid_backward, tanh, tanh_backward
from minigrad.ops.linear import linear, linear_backward
from minigrad.ops.op import op

NONLINEARITIES = {"tanh": tanh, "relu": relu}


@op(returns="outputs h")
def rnn(
    x: Array,
    h0: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None,
    bias_hh: Array | None,
    lengths: Array | None,
    nonlinearity: str,
) -> tuple[Array, Array]:
    """h = f(W_ih · x + b_ih + W_hh · h + b_hh). Returns the outputs and the last h."""
    activate = NONLINEARITIES[nonlinearity]
    from_x, h = linear(x, weight_ih, bias_ih), h0
    outputs = []
    for t in range(x.shape[1]):
        new_h = activate(from_x[:, t] + linear(h, weight_hh, bias_hh))
        outputs.append(_within(lengths, t, new_h))
        h = _within(lengths, t, new_h, h)
    return _stacked(outputs, x, h0.shape[1]), h


@rnn.backward(of="x h0 weight_ih weight_hh bias_ih,bias_hh")
@op
def rnn_backward(
    doutputs: Array,
    dh: Array,
    x: Array,
    h0: Array,
    outputs: Array,
    weight_ih: Array,
    weight_hh: Array,
    lengths: Array | None,
    nonlinearity: str,
    need_dx: bool,
) -> tuple[Array | None, Array, Array, Array, Array]:
    """Returns dx, dh0, dweight_ih, dweight_hh and dbias, which is the gradient of either bias."""
    slope = NONLINEARITIES[nonlinearity].backwards[0].function
    steps = []
    for t in reversed(range(x.shape[1])):
        steps.append(_within(lengths, t, slope(dh + doutputs[:, t], outputs[:, t])))
        dh = _within(lengths, t, steps[-1] @ weight_hh, dh)
    dsums = _stacked(steps[::-1], x, len(weight_hh))
    dx, dweight_ih, dbias = linear_backward(dsums, x, weight_ih, need_dx)
    return dx, dh, dweight_ih, linear_backward(dsums, _before(h0, outputs), weight_hh, False)[1], dbias


@op(returns="outputs h c gates cells", outputs=3)
def lstm(
    x: Array,
    h0: Array,
    c0: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None,
    bias_hh: Array | None,
    lengths: Array | None,
) -> tuple[Array, Array, Array, Array, Array]:
    """Returns the outputs, the last h and c, the activated gates i f g o (B, T, 4H) and every step's c.

    i, f, g, o = σ, σ, tanh, σ of (W_ih · x + b_ih + W_hh · h + b_hh)
    c = f · c + i · g
    h = o · tanh(c)
    """
    size = h0.shape[1]
    from_x, h, c = linear(x, weight_ih, bias_ih), h0, c0
    outputs, gates, cells = [], [], []
    for t in range(x.shape[1]):
        i, f, g, o = np.split(from_x[:, t] + linear(h, weight_hh, bias_hh), 4, 1)
        i, f, g, o = sigmoid(i), sigmoid(f), tanh(g), sigmoid(o)
        new_c = f * c + i * g
        new_h = o * tanh(new_c)
        gates.append(_within(lengths, t, np.concatenate([i, f, g, o], 1)))
        cells.append(_within(lengths, t, new_c))
        outputs.append(_within(lengths, t, new_h))
        h, c = _within(lengths, t, new_h, h), _within(lengths, t, new_c, c)
    return _stacked(outputs, x, size), h, c, _stacked(gates, x, 4 * size), _stacked(cells, x, size)


@lstm.backward(of="x h0 c0 weight_ih weight_hh bias_ih,bias_hh")
@op
def lstm_backward(
    doutputs: Array,
    dh: Array,
    dc: Array,
    x: Array,
    h0: Array,
    c0: Array,
    outputs: Array,
    gates: Array,
    cells: Array,
    weight_ih: Array,
    weight_hh: Array,
    lengths: Array | None,
    need_dx: bool,
) -> tuple[Array | None, Array, Array, Array, Array, Array]:
    """Returns dx, dh0, dc0, dweight_ih, dweight_hh and dbias, which is the gradient of either bias."""
    steps = []
    for t in reversed(range(x.shape[1])):
        i, f, g, o = np.split(gates[:, t], 4, 1)
        squashed = tanh(cells[:, t])
        dnew_h = dh + doutputs[:, t]
        dnew_c = dc + tanh_backward(dnew_h * o, squashed)
        di = sigmoid_backward(dnew_c * g, i)
        df = sigmoid_backward(dnew_c * (cells[:, t - 1] if t else c0), f)
        dg = tanh_backward(dnew_c * i, g)
        do = sigmoid_backward(dnew_h * squashed, o)
        steps.append(_within(lengths, t, np.concatenate([di, df, dg, do], 1)))
        dh, dc = _within(lengths, t, steps[-1] @ weight_hh, dh), _within(lengths, t, dnew_c * f, dc)
    dsums = _stacked(steps[::-1], x, len(weight_hh))
    dx, dweight_ih, dbias = linear_backward(dsums, x, weight_ih, need_dx)
    return dx, dh, dc, dweight_ih, linear_backward(dsums, _before(h0, outputs), weight_hh, False)[1], dbias


@op(returns="outputs h gates", outputs=2)
def gru(
    x: Array,
    h0: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None,
    bias_hh: Array | None,
    lengths: Array | None,
) -> tuple[Array, Array, Array]:
    """Returns the outputs, the last h, and (B, T, 4H) gates: r, z and n activated, then W_hn · h + b_hn.

    r, z = σ(W_i · x + b_i + W_h · h + b_h)
    n = tanh(W_in · x + b_in + r · (W_hn · h + b_hn))
    h = (1 − z) · n + z · h
    """
    size = h0.shape[1]
    from_x, h = linear(x, weight_ih, bias_ih), h0
    outputs, gates = [], []
    for t in range(x.shape[1]):
        x_r, x_z, x_n = np.split(from_x[:, t], 3, 1)
        h_r, h_z, h_n = np.split(linear(h, weight_hh, bias_hh), 3, 1)
        r, z = sigmoid(x_r + h_r), sigmoid(x_z + h_z)
        n = tanh(x_n + r * h_n)
        new_h = n + z * (h - n)
        gates.append(_within(lengths, t, np.concatenate([r, z, n, h_n], 1)))
        outputs.append(_within(lengths, t, new_h))
        h = _within(lengths, t, new_h, h)
    return _stacked(outputs, x, size), h, _stacked(gates, x, 4 * size)


@gru.backward
@op
def gru_backward(
    doutputs: Array,
    dh: Array,
    x: Array,
    h0: Array,
    outputs: Array,
    gates: Array,
    weight_ih: Array,
    weight_hh: Array,
    lengths: Array | None,
    need_dx: bool,
) -> tuple[Array | None, Array, Array, Array, Array, Array]:
    """Returns dx, dh0, dweight_ih, dweight_hh, dbias_ih and dbias_hh."""
    previous, through_x, through_h = _before(h0, outputs), [], []
    for t in reversed(range(x.shape[1])):
        r, z, n, h_n = np.split(gates[:, t], 4, 1)
        dnew_h = dh + doutputs[:, t]
        dn = tanh_backward(dnew_h * (1 - z), n)
        dz = sigmoid_backward(dnew_h * (previous[:, t] - n), z)
        dr = sigmoid_backward(dn * h_n, r)
        through_x.append(_within(lengths, t, np.concatenate([dr, dz, dn], 1)))
        through_h.append(_within(lengths, t, np.concatenate([dr, dz, dn * r], 1)))
        dh = _within(lengths, t, through_h[-1] @ weight_hh + dnew_h * z, dh)
    dfrom_x, dfrom_h = (_stacked(steps[::-1], x, len(weight_hh)) for steps in (through_x, through_h))
    dx, dweight_ih, dbias_ih = linear_backward(dfrom_x, x, weight_ih, need_dx)
    _, dweight_hh, dbias_hh = linear_backward(dfrom_h, previous, weight_hh, False)
    return dx, dh, dweight_ih, dweight_hh, dbias_ih, dbias_hh


@rnn.flops
@gru.flops
def _(y: Array, x: Array, h0: Array, weight_ih: Array, weight_hh: Array, *_: Any) -> int:
    return 2 * len(x) * x.shape[1] * (weight_ih.size + weight_hh.size)


lstm.flops(lambda y, x, h0, c0, weight_ih, weight_hh, *_: 2 * len(x) * x.shape[1] * (weight_ih.size + weight_hh.size))


@op
def reverse_steps(x: Array, lengths: Array | None) -> Array:
    """Each row's real steps in reverse, with its padding still at the end. This op is its own backward."""
    if lengths is None:
        return x[:, ::-1]
    library = xp(x)
    step, ends = library.arange(x.shape[1]), lengths[:, None]
    return x[library.arange(len(x))[:, None], library.where(step < ends, ends - 1 - step, step)]


reverse_steps.backward(lambda dy, lengths: reverse_steps(dy, lengths))


def _stacked(steps: list[Array], x: Array, size: int) -> Array:
    """(B, T, size), out of T arrays (B, size)."""
    return np.stack(steps, 1) if steps else xp(x).empty((len(x), 0, size), x.dtype)


def _within(lengths: Array | None, t: int, value: Array, past_the_end: Array | int = 0) -> Array:
    """`value` in the rows that reach step t."""
    return value if lengths is None else np.where((t < lengths)[:, None], value, past_the_end)


def _before(h0: Array, outputs: Array) -> Array:
    """The state that each step started from."""
    return np.concatenate([h0[:, None], outputs], 1)[:, :-1]
