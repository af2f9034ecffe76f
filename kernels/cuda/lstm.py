"""The LSTM. The products with x and the gradients of the weights are large, and go to cuBLAS outside the loop."""

import cupy

from .channels import channel_sum
from .launcher import FLOAT32, WARP, Array, Grid, Source, blocks_for, new, suits

SOURCE = Source("lstm.cu")

MOST_THREADS = 512
# Every block reads the whole recurrent weight at every step. These bound what one block reads, and what all do.
MOST_WEIGHTS = 2**18
MOST_READS = 2**25


def _grid(batch: int, hidden: int) -> Grid:
    return Grid((blocks_for(batch, 1),), (min(-(-4 * hidden // WARP) * WARP, MOST_THREADS),))


def _in_one_launch(batch: int, weight_hh: Array) -> bool:
    return weight_hh.size <= MOST_WEIGHTS and batch * weight_hh.size <= MOST_READS


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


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
    batch, time, hidden = size = (*x.shape[:2], h0.shape[1])
    bias = bias_hh if bias_ih is None else bias_ih if bias_hh is None else bias_ih + bias_hh
    gates = (_rows(x) @ weight_ih.T).reshape(batch, time, 4 * hidden)
    h, c, outputs, cells = h0.copy(), c0.copy(), new(*size), new(*size)
    grid, arrays = _grid(batch, hidden), (bias, gates, h, c, outputs, cells)
    if _in_one_launch(batch, weight_hh):
        SOURCE.launch("lstm", grid, (lengths, *size, 0, time), weight_hh.T, new(batch, 4 * hidden), *arrays)
    else:
        for t in range(time):
            SOURCE.launch("lstm", grid, (lengths, *size, t, t + 1), None, h @ weight_hh.T, *arrays)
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
    batch, time, hidden = size = outputs.shape
    dh, dc, dsums, product = dh.copy(), dc.copy(), new(*gates.shape), cupy.zeros((batch, hidden), FLOAT32)
    grid, arrays = _grid(batch, hidden), (*map(cupy.ascontiguousarray, (doutputs, gates, cells, c0)), dh, dc, dsums)
    if _in_one_launch(batch, weight_hh):
        SOURCE.launch("lstm_backward", grid, (lengths, *size, 0, time), weight_hh.T, product, *arrays)
    else:
        for t in reversed(range(time)):
            SOURCE.launch("lstm_backward", grid, (lengths, *size, t, t + 1), None, product, *arrays)
            product = dsums[:, t] @ weight_hh
    dsums, previous = _rows(dsums), cupy.concatenate([h0[:, None], outputs[:, :-1]], 1)
    dx = (dsums @ weight_ih).reshape(x.shape) if need_dx else None
    return dx, dh + product, dc, dsums.T @ _rows(x), dsums.T @ _rows(previous), channel_sum(dsums)


KERNELS = {"lstm": lstm, "lstm_backward": lstm_backward}
