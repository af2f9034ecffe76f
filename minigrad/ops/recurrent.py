"""One recurrent layer in one direction, and backpropagation through time.

Shapes: x (B, T, I), outputs (B, T, H), states and their gradients (B, H). `lengths` is None, or int64 (B,): past
its length a row keeps its state, and its outputs, gates and cells are zeros.

Only the product with the previous state has to wait for the step before. The products with x, and all gradients of
the weights, are each one large product outside the loop.
"""

from minigrad.backend.arrays import Array, xp
from minigrad.backend.dispatch import op
from minigrad.ops.activations import relu, relu_backward, sigmoid, sigmoid_backward, tanh, tanh_backward
from minigrad.ops.linear import linear, linear_backward

NONLINEARITIES = {"tanh": (tanh, tanh_backward), "relu": (relu, relu_backward)}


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
    activate = NONLINEARITIES[nonlinearity][0]
    from_x, h = linear(x, weight_ih, bias_ih), h0
    outputs = _each_step(x, h0.shape[1])
    for t in range(x.shape[1]):
        new_h = activate(from_x[:, t] + linear(h, weight_hh, bias_hh))
        outputs[:, t], h = _within(lengths, t, new_h), _within(lengths, t, new_h, h)
    return outputs, h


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
    slope = NONLINEARITIES[nonlinearity][1]
    dsums = _each_step(x, h0.shape[1])
    for t in reversed(range(x.shape[1])):
        dsums[:, t] = _within(lengths, t, slope(dh + doutputs[:, t], outputs[:, t]))
        dh = _within(lengths, t, dsums[:, t] @ weight_hh, dh)
    dx, dweight_ih, dbias = linear_backward(dsums, x, weight_ih, need_dx)
    return dx, dh, dweight_ih, linear_backward(dsums, _before(h0, outputs), weight_hh, False)[1], dbias


@op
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
    library, size = xp(x), h0.shape[1]
    from_x, h, c = linear(x, weight_ih, bias_ih), h0, c0
    outputs, gates, cells = _each_step(x, size), _each_step(x, 4 * size), _each_step(x, size)
    for t in range(x.shape[1]):
        i, f, g, o = library.split(from_x[:, t] + linear(h, weight_hh, bias_hh), 4, 1)
        i, f, g, o = sigmoid(i), sigmoid(f), tanh(g), sigmoid(o)
        new_c = f * c + i * g
        new_h = o * tanh(new_c)
        gates[:, t] = _within(lengths, t, library.concatenate([i, f, g, o], 1))
        cells[:, t], c = _within(lengths, t, new_c), _within(lengths, t, new_c, c)
        outputs[:, t], h = _within(lengths, t, new_h), _within(lengths, t, new_h, h)
    return outputs, h, c, gates, cells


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
    library = xp(x)
    dsums = _each_step(x, gates.shape[2])
    for t in reversed(range(x.shape[1])):
        i, f, g, o = library.split(gates[:, t], 4, 1)
        squashed = tanh(cells[:, t])
        dnew_h = dh + doutputs[:, t]
        dnew_c = dc + tanh_backward(dnew_h * o, squashed)
        di = sigmoid_backward(dnew_c * g, i)
        df = sigmoid_backward(dnew_c * (cells[:, t - 1] if t else c0), f)
        dg = tanh_backward(dnew_c * i, g)
        do = sigmoid_backward(dnew_h * squashed, o)
        dsums[:, t] = _within(lengths, t, library.concatenate([di, df, dg, do], 1))
        dh, dc = _within(lengths, t, dsums[:, t] @ weight_hh, dh), _within(lengths, t, dnew_c * f, dc)
    dx, dweight_ih, dbias = linear_backward(dsums, x, weight_ih, need_dx)
    return dx, dh, dc, dweight_ih, linear_backward(dsums, _before(h0, outputs), weight_hh, False)[1], dbias


@op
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
    library, size = xp(x), h0.shape[1]
    from_x, h = linear(x, weight_ih, bias_ih), h0
    outputs, gates = _each_step(x, size), _each_step(x, 4 * size)
    for t in range(x.shape[1]):
        x_r, x_z, x_n = library.split(from_x[:, t], 3, 1)
        h_r, h_z, h_n = library.split(linear(h, weight_hh, bias_hh), 3, 1)
        r, z = sigmoid(x_r + h_r), sigmoid(x_z + h_z)
        n = tanh(x_n + r * h_n)
        new_h = n + z * (h - n)
        gates[:, t] = _within(lengths, t, library.concatenate([r, z, n, h_n], 1))
        outputs[:, t], h = _within(lengths, t, new_h), _within(lengths, t, new_h, h)
    return outputs, h, gates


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
    library, previous = xp(x), _before(h0, outputs)
    dfrom_x, dfrom_h = _each_step(x, len(weight_hh)), _each_step(x, len(weight_hh))
    for t in reversed(range(x.shape[1])):
        r, z, n, h_n = library.split(gates[:, t], 4, 1)
        dnew_h = dh + doutputs[:, t]
        dn = tanh_backward(dnew_h * (1 - z), n)
        dz = sigmoid_backward(dnew_h * (previous[:, t] - n), z)
        dr = sigmoid_backward(dn * h_n, r)
        dfrom_x[:, t] = _within(lengths, t, library.concatenate([dr, dz, dn], 1))
        dfrom_h[:, t] = _within(lengths, t, library.concatenate([dr, dz, dn * r], 1))
        dh = _within(lengths, t, dfrom_h[:, t] @ weight_hh + dnew_h * z, dh)
    dx, dweight_ih, dbias_ih = linear_backward(dfrom_x, x, weight_ih, need_dx)
    _, dweight_hh, dbias_hh = linear_backward(dfrom_h, previous, weight_hh, False)
    return dx, dh, dweight_ih, dweight_hh, dbias_ih, dbias_hh


def reverse_steps(x: Array, lengths: Array | None) -> Array:
    """Each row's real steps in reverse, with its padding still at the end. This op is its own backward."""
    if lengths is None:
        return x[:, ::-1]
    library = xp(x)
    step, ends = library.arange(x.shape[1]), lengths[:, None]
    return x[library.arange(len(x))[:, None], library.where(step < ends, ends - 1 - step, step)]


def _each_step(x: Array, size: int) -> Array:
    return xp(x).empty((*x.shape[:2], size), x.dtype)


def _within(lengths: Array | None, t: int, value: Array, past_the_end: Array | int = 0) -> Array:
    """`value` in the rows that reach step t."""
    return value if lengths is None else xp(value).where((t < lengths)[:, None], value, past_the_end)


def _before(h0: Array, outputs: Array) -> Array:
    """The state that each step started from."""
    return xp(h0).concatenate([h0[:, None], outputs], 1)[:, :-1]
