"""LSTM, GRU and RNN. The products with x and the gradients of the weights go to cuBLAS, outside the loop."""

from typing import Any

import cupy

from .channels import channel_sum
from .launcher import FLOAT32, WARP, Array, Grid, Source, blocks_for, new, suits

SOURCE = Source("recurrent.cu")

MOST_THREADS = 512
# Every block reads the whole recurrent weight at every step. These bound what one block reads, and what all do.
MOST_WEIGHTS = 2**18
MOST_READS = 2**25


def lstm(
    x: Array,
    h0: Array,
    c0: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None,
    bias_hh: Array | None,
    lengths: Array | None,
) -> Array:
    if not suits(x, h0, c0, weight_ih, weight_hh, bias_ih, bias_hh):
        return NotImplemented
    size = (*x.shape[:2], h0.shape[1])
    gates, h, c, outputs, cells = _project(x, weight_ih), h0.copy(), c0.copy(), new(*size), new(*size)
    _forward("lstm", size, lengths, weight_hh, h, _both(bias_ih, bias_hh), gates, h, c, outputs, cells)
    return outputs, h, c, gates, cells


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
) -> Array:
    if not suits(doutputs, dh, dc, x, h0, c0, outputs, gates, cells, weight_ih, weight_hh):
        return NotImplemented
    dh, dc, dsums = dh.copy(), dc.copy(), new(*gates.shape)
    kept = map(cupy.ascontiguousarray, (doutputs, gates, cells, c0))
    dh += _backward("lstm_backward", lengths, weight_hh, dsums, *kept, dh, dc, dsums)
    dx, dweight_ih, dbias = _project_backward(dsums, x, weight_ih, need_dx)
    return dx, dh, dc, dweight_ih, _rows(dsums).T @ _rows(_before(h0, outputs)), dbias


def gru(
    x: Array,
    h0: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None,
    bias_hh: Array | None,
    lengths: Array | None,
) -> Array:
    if not suits(x, h0, weight_ih, weight_hh, bias_ih, bias_hh):
        return NotImplemented
    batch, time, hidden = size = (*x.shape[:2], h0.shape[1])
    from_x, h, outputs, gates = _project(x, weight_ih), h0.copy(), new(*size), new(batch, time, 4 * hidden)
    if bias_ih is not None:
        from_x += bias_ih
    _forward("gru", size, lengths, weight_hh, h, bias_hh, from_x, h, outputs, gates)
    return outputs, h, gates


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
) -> Array:
    if not suits(doutputs, dh, x, h0, outputs, gates, weight_ih, weight_hh):
        return NotImplemented
    dh, previous = dh.copy(), _before(h0, outputs)
    dfrom_x, dfrom_h = new(*x.shape[:2], len(weight_hh)), new(*x.shape[:2], len(weight_hh))
    kept = map(cupy.ascontiguousarray, (doutputs, gates, previous))
    dh += _backward("gru_backward", lengths, weight_hh, dfrom_h, *kept, dh, dfrom_x, dfrom_h)
    dx, dweight_ih, dbias_ih = _project_backward(dfrom_x, x, weight_ih, need_dx)
    _, dweight_hh, dbias_hh = _project_backward(dfrom_h, previous, weight_hh, False)
    return dx, dh, dweight_ih, dweight_hh, dbias_ih, dbias_hh


def rnn(
    x: Array,
    h0: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None,
    bias_hh: Array | None,
    lengths: Array | None,
    nonlinearity: str,
) -> Array:
    if not suits(x, h0, weight_ih, weight_hh, bias_ih, bias_hh):
        return NotImplemented
    outputs, h = _project(x, weight_ih), h0.copy()
    _forward("rnn", outputs.shape, lengths, weight_hh, h, _both(bias_ih, bias_hh), nonlinearity == "relu", h, outputs)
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
) -> Array:
    if not suits(doutputs, dh, x, h0, outputs, weight_ih, weight_hh):
        return NotImplemented
    dh, dsums, kept = dh.copy(), new(*outputs.shape), map(cupy.ascontiguousarray, (doutputs, outputs))
    dh += _backward("rnn_backward", lengths, weight_hh, dsums, *kept, nonlinearity == "relu", dh, dsums)
    dx, dweight_ih, dbias = _project_backward(dsums, x, weight_ih, need_dx)
    return dx, dh, dweight_ih, _rows(dsums).T @ _rows(_before(h0, outputs)), dbias


def _forward(
    kernel: str, size: tuple[int, int, int], lengths: Array | None, weight_hh: Array, h: Array, *arguments: Any
) -> None:
    """Run a cell over all steps. It keeps `h` up to date."""
    batch, time, _ = size
    grid = _grid(batch, weight_hh)
    if _in_one_launch(batch, weight_hh):
        SOURCE.launch(kernel, grid, (lengths, *size, 0, time), weight_hh.T, new(batch, len(weight_hh)), *arguments)
    else:
        for t in range(time):
            SOURCE.launch(kernel, grid, (lengths, *size, t, t + 1), None, h @ weight_hh.T, *arguments)


def _backward(kernel: str, lengths: Array | None, weight_hh: Array, dfrom_h: Array, *arguments: Any) -> Array:
    """Run a cell's backward over all steps. It fills `dfrom_h`. Returns what reaches h0 through the weight."""
    batch, time, hidden = size = (*dfrom_h.shape[:2], weight_hh.shape[1])
    grid, product = _grid(batch, weight_hh), cupy.zeros((batch, hidden), FLOAT32)
    if _in_one_launch(batch, weight_hh):
        SOURCE.launch(kernel, grid, (lengths, *size, 0, time), weight_hh.T, product, *arguments)
    else:
        for t in reversed(range(time)):
            SOURCE.launch(kernel, grid, (lengths, *size, t, t + 1), None, product, *arguments)
            product = dfrom_h[:, t] @ weight_hh
    return product


def _grid(batch: int, weight_hh: Array) -> Grid:
    return Grid((blocks_for(batch, 1),), (min(-(-len(weight_hh) // WARP) * WARP, MOST_THREADS),))


def _in_one_launch(batch: int, weight_hh: Array) -> bool:
    return weight_hh.size <= MOST_WEIGHTS and batch * weight_hh.size <= MOST_READS


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _project(x: Array, weight: Array) -> Array:
    return (_rows(x) @ weight.T).reshape(*x.shape[:2], len(weight))


def _project_backward(dy: Array, x: Array, weight: Array, need_dx: bool) -> tuple[Array | None, Array, Array]:
    dy = _rows(dy)
    return (dy @ weight).reshape(x.shape) if need_dx else None, dy.T @ _rows(x), channel_sum(dy)


def _both(bias_ih: Array | None, bias_hh: Array | None) -> Array | None:
    return bias_hh if bias_ih is None else bias_ih if bias_hh is None else bias_ih + bias_hh


def _before(h0: Array, outputs: Array) -> Array:
    """The state before each step."""
    return cupy.concatenate([h0[:, None], outputs[:, :-1]], 1)


KERNELS = {kernel.__name__: kernel for kernel in (lstm, lstm_backward, gru, gru_backward, rnn, rnn_backward)}
