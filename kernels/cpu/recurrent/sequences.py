"""A whole RNN, LSTM or GRU sequence in one kernel.

The sequences of a batch never meet, so each thread takes some of them through all the steps and waits for nobody.
The recurrent weight is packed once, and stays in that core's cache. What does not depend on the step before (the
products with x, and the gradients of the weights) is a large product outside the loop.
"""

from typing import NamedTuple

import numpy as np

from ... import host
from ..layout import checked, dense, expect, optional, replaces_op
from ..matmul.linear import linear, linear_backward
from ..matmul.product import pack, packed_product
from ..matmul.tile import COLUMNS
from ..runtime.capture import on_host
from ..runtime.launch import Task, kernel, share, tasks_for
from ..runtime.memory import INT64, Array, empty
from ..runtime.pointers import Floats, Indices, given, nothing
from ..simd.copying import add_to, clear, copy
from ..simd.functions import ACTIVATIONS, TANH
from .cells import gru_cell, gru_cell_backward, lstm_cell, lstm_cell_backward, rnn_cell, rnn_cell_backward


class Sequences(NamedTuple):
    batch: int
    steps: int
    size: int  # of the state
    width: int  # of all the gates' sums: 4 · size for an LSTM, 3 · size for a GRU
    lengths: Indices
    kind: int = TANH  # an RNN's activation


def _sequences(x: Array, weight_ih: Array, weight_hh: Array, lengths: Array | None, gates: int) -> Sequences:
    expect(checked(x).ndim == 3 and checked(weight_hh).ndim == 2)
    batch, steps, inputs = x.shape
    width, size = weight_hh.shape
    expect(width == gates * size and checked(weight_ih).shape == (width, inputs))
    return Sequences(batch, steps, size, width, None if lengths is None else dense(lengths, (batch,), INT64))


def _tasks(s: Sequences) -> int:
    """One for each thread: more would read the weight more often."""
    return min(host.threads, tasks_for(s.batch * s.steps * s.size * s.width // 8, s.batch))


@kernel
def _pack_all(task: Task, b: Floats, b_step: int, b_column: int, depth: int, columns: int, panels: Floats) -> None:
    start, stop = share(task, (columns + COLUMNS - 1) // COLUMNS)
    for left in range(start * COLUMNS, stop * COLUMNS, COLUMNS):
        pack(b + left * b_column, b_step, b_column, depth, min(COLUMNS, columns - left), panels + left * depth)


def _packed(b: Array, b_step: int, b_column: int, depth: int, columns: int) -> Array:
    panels = empty((-(-columns // COLUMNS), depth, COLUMNS))
    _pack_all(tasks_for(panels.size, len(panels)), dense(b), b_step, b_column, depth, columns, panels)
    return panels


@kernel
def _forward(
    task: Task,
    s: Sequences,
    from_x: Floats,
    panels: Floats,
    bias: Floats,
    h: Floats,
    c: Floats,
    outputs: Floats,
    gates: Floats,
    cells: Floats,
) -> None:
    """With c, cells and gates an LSTM, with gates alone a GRU, and with none of them an RNN."""
    _, steps, size, width, lengths, kind = s
    start, stop = share(task, s.batch)
    for t in range(steps):
        packed_product(stop - start, width, size, h + start * size, size, panels, task.scratch, bias, False)
        for row in range(start, stop):
            at, state, from_h = row * steps + t, row * size, task.scratch + (row - start) * width
            if given(lengths) and t >= lengths[row]:
                clear(outputs + at * size, size)
                clear(gates + at * 4 * size, 4 * size if given(gates) else 0)
                clear(cells + at * size, size if given(cells) else 0)
                continue
            if given(cells):
                lstm_cell(size, from_x + at * width, from_h, h + state, c + state, gates + at * 4 * size)
                copy(c + state, cells + at * size, size)
            elif given(gates):
                gru_cell(size, from_x + at * width, from_h, h + state, gates + at * 4 * size)
            else:
                rnn_cell(size, kind, from_x + at * width, from_h, h + state)
            copy(h + state, outputs + at * size, size)


class Kept(NamedTuple):
    """What the forward pass left."""

    h0: Floats
    c0: Floats
    outputs: Floats
    gates: Floats
    cells: Floats


@kernel
def _backward(
    task: Task,
    s: Sequences,
    kept: Kept,
    panels: Floats,
    doutputs: Floats,
    dh: Floats,
    dc: Floats,
    dfrom_x: Floats,
    dfrom_h: Floats,
    previous: Floats,
) -> None:
    """Also fills `previous` with the state that each step started from."""
    _, steps, size, width, lengths, kind = s
    start, stop = share(task, s.batch)
    for t in range(steps - 1, -1, -1):
        for row in range(start, stop):
            at, state = row * steps + t, row * size
            copy(kept.outputs + (at - 1) * size if t else kept.h0 + state, previous + at * size, size)
            if given(lengths) and t >= lengths[row]:
                clear(dfrom_x + at * width, width)
                clear(dfrom_h + at * width, width)
                continue
            add_to(dh + state, doutputs + at * size, size)
            gates = kept.gates + at * 4 * size
            if given(kept.cells):
                before = kept.cells + (at - 1) * size if t else kept.c0 + state
                lstm_cell_backward(
                    size, gates, kept.cells + at * size, before, dh + state, dc + state, dfrom_h + at * width
                )
            elif given(kept.gates):
                gru_cell_backward(
                    size, gates, previous + at * size, dh + state, dfrom_x + at * width, dfrom_h + at * width
                )
            else:
                rnn_cell_backward(size, kind, kept.outputs + at * size, dh + state, dfrom_h + at * width)
        dsums = dfrom_h + (start * steps + t) * width
        packed_product(stop - start, size, width, dsums, steps * width, panels, dh + start * size, nothing(), True)


def _state(s: Sequences, start: Array) -> Array:
    """A copy for the kernel to advance."""
    state = empty((s.batch, s.size))
    on_host(np.copyto, state, checked(start, state.shape))
    return state


def _each_step(s: Sequences, size: int) -> Array:
    return empty((s.batch, s.steps, size))


def _run(s: Sequences, from_x: Array, weight_hh: Array, bias_hh: Array | None, *results: Array | None) -> None:
    panels, tasks = _packed(weight_hh, 1, s.size, s.size, s.width), _tasks(s)
    _forward(tasks, s, from_x, panels, optional(bias_hh, (s.width,)), *results, scratch=-(-s.batch // tasks) * s.width)


@replaces_op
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
    s = _sequences(x, weight_ih, weight_hh, lengths, 1)._replace(kind=ACTIVATIONS[nonlinearity])
    h, outputs = _state(s, h0), _each_step(s, s.size)
    _run(s, linear(x, weight_ih, bias_ih), weight_hh, bias_hh, h, None, outputs, None, None)
    return outputs, h


@replaces_op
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
    s = _sequences(x, weight_ih, weight_hh, lengths, 4)
    h, c, outputs, cells = _state(s, h0), _state(s, c0), _each_step(s, s.size), _each_step(s, s.size)
    gates = linear(x, weight_ih, bias_ih)  # each step writes its gates over their own inputs
    _run(s, gates, weight_hh, bias_hh, h, c, outputs, gates, cells)
    return outputs, h, c, gates, cells


@replaces_op
def gru(
    x: Array,
    h0: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None,
    bias_hh: Array | None,
    lengths: Array | None,
) -> tuple[Array, Array, Array]:
    s = _sequences(x, weight_ih, weight_hh, lengths, 3)
    h, outputs, gates = _state(s, h0), _each_step(s, s.size), _each_step(s, 4 * s.size)
    _run(s, linear(x, weight_ih, bias_ih), weight_hh, bias_hh, h, None, outputs, gates, None)
    return outputs, h, gates


def _kept(s: Sequences, h0: Array, c0: Array | None, outputs: Array, gates: Array | None, cells: Array | None) -> Kept:
    state, steps = (s.batch, s.size), (s.batch, s.steps, s.size)
    gates = optional(gates, (s.batch, s.steps, 4 * s.size))
    return Kept(dense(h0, state), optional(c0, state), dense(outputs, steps), gates, optional(cells, steps))


def _run_backward(s: Sequences, kept: Kept, weight_hh: Array, doutputs: Array, *results: Array | None) -> Array:
    panels, previous = _packed(weight_hh, s.size, 1, s.width, s.size), _each_step(s, s.size)
    _backward(_tasks(s), s, kept, panels, dense(doutputs, previous.shape), *results, previous)
    return previous


@replaces_op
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
    s = _sequences(x, weight_ih, weight_hh, lengths, 1)._replace(kind=ACTIVATIONS[nonlinearity])
    kept, dh, dsums = _kept(s, h0, None, outputs, None, None), _state(s, dh), _each_step(s, s.size)
    previous = _run_backward(s, kept, weight_hh, doutputs, dh, None, dsums, dsums)
    dx, dweight_ih, dbias = linear_backward(dsums, x, weight_ih, need_dx)
    return dx, dh, dweight_ih, linear_backward(dsums, previous, weight_hh, False)[1], dbias


@replaces_op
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
    s = _sequences(x, weight_ih, weight_hh, lengths, 4)
    kept = _kept(s, h0, checked(c0), outputs, checked(gates), checked(cells))
    dh, dc, dsums = _state(s, dh), _state(s, dc), _each_step(s, s.width)
    previous = _run_backward(s, kept, weight_hh, doutputs, dh, dc, dsums, dsums)
    dx, dweight_ih, dbias = linear_backward(dsums, x, weight_ih, need_dx)
    return dx, dh, dc, dweight_ih, linear_backward(dsums, previous, weight_hh, False)[1], dbias


@replaces_op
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
    s = _sequences(x, weight_ih, weight_hh, lengths, 3)
    dh, dfrom_x, dfrom_h = _state(s, dh), _each_step(s, s.width), _each_step(s, s.width)
    previous = _run_backward(
        s, _kept(s, h0, None, outputs, checked(gates), None), weight_hh, doutputs, dh, None, dfrom_x, dfrom_h
    )
    dx, dweight_ih, dbias_ih = linear_backward(dfrom_x, x, weight_ih, need_dx)
    _, dweight_hh, dbias_hh = linear_backward(dfrom_h, previous, weight_hh, False)
    return dx, dh, dweight_ih, dweight_hh, dbias_ih, dbias_hh
