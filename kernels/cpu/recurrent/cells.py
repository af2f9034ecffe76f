"""One step of one sequence of an RNN, an LSTM or a GRU, between the products. Gates lie `size` floats apart."""

from ..runtime.compiling import inline
from ..runtime.pointers import Floats
from ..runtime.target import LANES
from ..simd.functions import RELU, relu, relu_backward, sigmoid, tanh
from ..simd.vectors import Vector, load, spread, store


@inline
def _gate(from_x: Floats, from_h: Floats, at: int, left: int) -> Vector:
    return load(from_x + at, left) + load(from_h + at, left)


@inline
def rnn_cell(size: int, kind: int, from_x: Floats, from_h: Floats, h: Floats) -> None:
    """Advance h, by ReLU or tanh."""
    for j in range(0, size, LANES):
        z = _gate(from_x, from_h, j, size - j)
        store(h + j, size - j, relu(z) if kind == RELU else tanh(z))


@inline
def rnn_cell_backward(size: int, kind: int, h: Floats, dh: Floats, dsums: Floats) -> None:
    """All of dh goes through the sums, so it is left at zero."""
    for j in range(0, size, LANES):
        y, dy = load(h + j, size - j), load(dh + j, size - j)
        store(dsums + j, size - j, relu_backward(dy, y) if kind == RELU else dy * (1 - y * y))
        store(dh + j, size - j, spread(0))


@inline
def lstm_cell(size: int, from_x: Floats, from_h: Floats, h: Floats, c: Floats, gates: Floats) -> None:
    """Advance h and c."""
    for j in range(0, size, LANES):
        left = size - j
        i, f = sigmoid(_gate(from_x, from_h, j, left)), sigmoid(_gate(from_x, from_h, size + j, left))
        g, o = tanh(_gate(from_x, from_h, 2 * size + j, left)), sigmoid(_gate(from_x, from_h, 3 * size + j, left))
        cell = f * load(c + j, left) + i * g
        store(gates + j, left, i)
        store(gates + (size + j), left, f)
        store(gates + (2 * size + j), left, g)
        store(gates + (3 * size + j), left, o)
        store(c + j, left, cell)
        store(h + j, left, o * tanh(cell))


@inline
def lstm_cell_backward(
    size: int, gates: Floats, cell: Floats, before: Floats, dh: Floats, dc: Floats, dsums: Floats
) -> None:
    """Take dc a step back. Nothing of dh goes back but through the product, so it is cleared."""
    for j in range(0, size, LANES):
        left = size - j
        i, f = load(gates + j, left), load(gates + (size + j), left)
        g, o = load(gates + (2 * size + j), left), load(gates + (3 * size + j), left)
        squashed, doutput = tanh(load(cell + j, left)), load(dh + j, left)
        dcell = load(dc + j, left) + doutput * o * (1 - squashed * squashed)
        store(dsums + j, left, dcell * g * i * (1 - i))
        store(dsums + (size + j), left, dcell * load(before + j, left) * f * (1 - f))
        store(dsums + (2 * size + j), left, dcell * i * (1 - g * g))
        store(dsums + (3 * size + j), left, doutput * squashed * o * (1 - o))
        store(dc + j, left, dcell * f)
        store(dh + j, left, 0)


@inline
def gru_cell(size: int, from_x: Floats, from_h: Floats, h: Floats, gates: Floats) -> None:
    """Advance h."""
    for j in range(0, size, LANES):
        left = size - j
        r, z = sigmoid(_gate(from_x, from_h, j, left)), sigmoid(_gate(from_x, from_h, size + j, left))
        h_n = load(from_h + (2 * size + j), left)
        n = tanh(load(from_x + (2 * size + j), left) + r * h_n)
        store(gates + j, left, r)
        store(gates + (size + j), left, z)
        store(gates + (2 * size + j), left, n)
        store(gates + (3 * size + j), left, h_n)
        store(h + j, left, n + z * (load(h + j, left) - n))


@inline
def gru_cell_backward(size: int, gates: Floats, before: Floats, dh: Floats, dfrom_x: Floats, dfrom_h: Floats) -> None:
    """Leave in dh the part that goes back past the product."""
    for j in range(0, size, LANES):
        left = size - j
        r, z = load(gates + j, left), load(gates + (size + j), left)
        n, h_n, doutput = load(gates + (2 * size + j), left), load(gates + (3 * size + j), left), load(dh + j, left)
        dn = doutput * (1 - z) * (1 - n * n)
        dr, dz = dn * h_n * r * (1 - r), doutput * (load(before + j, left) - n) * z * (1 - z)
        store(dfrom_x + j, left, dr)
        store(dfrom_h + j, left, dr)
        store(dfrom_x + (size + j), left, dz)
        store(dfrom_h + (size + j), left, dz)
        store(dfrom_x + (2 * size + j), left, dn)
        store(dfrom_h + (2 * size + j), left, dn * r)
        store(dh + j, left, doutput * z)
