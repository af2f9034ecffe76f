"""Attention, one head and one block of queries at a time.

A block's scores against all the keys that it may see fit in a thread's cache, and go from the first product through
the softmax into the second without reaching main memory. So memory grows with the sequence length and not with its
square, and a causal block skips the keys beyond it. Backward computes the weights again from their logsumexp.
Heads are read where they lie, in the output of the projection, by their strides.

Scores are kept with a row for each key, so that a vector holds neighbouring queries and no sum crosses its lanes.
"""

import math
from typing import NamedTuple

import numpy as np

from .dropout import Draw, draw_of, factors
from .layout import Shape, checked, dense, expect, replaces_op
from .matmul.product import product
from .runtime.compiling import inline
from .runtime.launch import Task, kernel, share, tasks_for
from .runtime.memory import Array, empty
from .runtime.pointers import FLOATS, Floats, given, nothing, on_stack
from .runtime.target import LANES
from .simd.copying import copy, dot, transpose
from .simd.functions import exp
from .simd.vectors import Vector, first, load, spread, store, where
from .softmax import scale_by

BLOCK = 48  # queries at a time; a whole number of tiles and of cache lines
EXACT_LOGSUMEXP = 32.0  # up to here, its rounding changes a weight by 2e-6 at most
_new_row = on_stack(FLOATS, BLOCK)


class Heads(NamedTuple):
    """An array (B, heads, rows, columns) with contiguous rows, by its strides in floats."""

    data: Floats
    sample: int
    head: int
    row: int


class AttentionArgs(NamedTuple):
    q: Heads
    k: Heads
    v: Heads
    mask: Heads
    batch: int
    heads: int
    queries: int
    keys: int
    size: int  # of a query or a key
    value_size: int
    causal: bool
    scale: float
    draw: Draw
    block: int  # queries at a time
    stride: int  # from one row of scores to the next


@inline
def _at(array: Heads, head: int, heads: int, row: int) -> Floats:
    """Where a row starts. Heads are numbered through the whole batch."""
    return array.data + (head // heads * array.sample + head % heads * array.head + row * array.row)


@inline
def _seen(p: AttentionArgs, query: int) -> int:
    """How many keys a query sees, or 1 if none."""
    return max(1, query + 1 + p.keys - p.queries) if p.causal else p.keys


@inline
def _products(p: AttentionArgs, head: int, top: int, rows: int, keys: int, scores: Floats, mask: Floats) -> None:
    """k · qᵀ for a block of queries, and the mask laid out likewise."""
    q, k = _at(p.q, head, p.heads, top), _at(p.k, head, p.heads, 0)
    product(keys, rows, p.size, k, p.k.row, 1, q, 1, p.q.row, scores, p.stride, nothing(), False)
    if given(p.mask.data):
        transpose(_at(p.mask, head, p.heads, top), p.mask.row, mask, p.stride, rows, keys)


@inline
def _score(p: AttentionArgs, scores: Floats, mask: Floats, key: int, query: int) -> Vector:
    """Of one key, for the queries from `query` on."""
    score = load(scores + key * p.stride, LANES) * p.scale
    if given(p.mask.data):
        score += load(mask + key * p.stride, LANES)
    too_early = key - query - p.keys + p.queries
    return where(first(too_early), -math.inf, score) if p.causal and too_early > 0 else score


@inline
def _kept(p: AttentionArgs, head: int, key: int, query: int) -> Vector:
    return factors(p.draw, (head * p.queries + query) * p.keys + key, p.keys)


@inline
def _exponentiate(
    p: AttentionArgs, head: int, query: int, keys: int, scores: Floats, mask: Floats
) -> tuple[Vector, Vector]:
    """Turn a column of vectors into exp(score − peak), with dropout. Returns the peaks, and the sums before dropout."""
    peak, sums = spread(-math.inf), spread(0)
    for key in range(keys):
        score = _score(p, scores, mask, key, query)
        store(scores + key * p.stride, LANES, score)
        peak = where(score > peak, score, peak)
    peak = where(peak == -math.inf, 0, peak)
    for key in range(keys):
        weight = exp(load(scores + key * p.stride, LANES) - peak)
        sums += weight
        store(scores + key * p.stride, LANES, weight * _kept(p, head, key, query) if p.draw.p else weight)
    return peak, sums


@inline
def _correction(p: AttentionArgs, query: int, keys: int, scores: Floats, mask: Floats, shift: Vector) -> Vector:
    """What makes exp(score − shift) sum to 1, where a huge logsumexp has rounded log(total) away."""
    sums = spread(0)
    for key in range(keys):
        sums += exp(_score(p, scores, mask, key, query) - shift)
    return spread(1) / where(sums == 0, 1, sums)


@kernel
def _forward(task: Task, p: AttentionArgs, y: Heads, logsumexp: Floats) -> None:
    blocks, peaks, sums = (p.queries + p.block - 1) // p.block, _new_row(), _new_row()
    scores, mask = task.scratch, task.scratch + p.keys * p.stride
    start, stop = share(task, p.batch * p.heads * blocks)
    for number in range(start, stop):
        head, top = number // blocks, number % blocks * p.block
        rows = min(p.block, p.queries - top)
        keys = _seen(p, top + rows - 1)
        _products(p, head, top, rows, keys, scores, mask)
        for i in range(0, rows, LANES):
            peak, denominator = _exponentiate(p, head, top + i, keys, scores + i, mask + i)
            store(peaks + i, LANES, peak)
            store(sums + i, LANES, denominator)
        v, target = _at(p.v, head, p.heads, 0), _at(y, head, p.heads, top)
        product(rows, p.value_size, keys, scores, 1, p.stride, v, p.v.row, 1, target, y.row, nothing(), False)
        for i in range(rows):
            logsumexp[head * p.queries + top + i] = math.inf if sums[i] == 0 else peaks[i] + math.log(sums[i])
            scale_by(target + i * y.row, 0 if sums[i] == 0 else 1 / sums[i], p.value_size)


@kernel
def _backward(
    task: Task, p: AttentionArgs, dy: Heads, y: Heads, logsumexp: Floats, dq: Heads, dk: Heads, dv: Heads
) -> None:
    size = p.keys * p.stride
    weights, dscores, mask, commons = task.scratch, task.scratch + size, task.scratch + 2 * size, _new_row()
    start, stop = share(task, p.batch * p.heads)
    for head in range(start, stop):
        k, v = _at(p.k, head, p.heads, 0), _at(p.v, head, p.heads, 0)
        dkeys, dvalues = _at(dk, head, p.heads, 0), _at(dv, head, p.heads, 0)
        # The last block sees every key, so going backwards it sets dk and dv, and the others add to them.
        for top in range((p.queries - 1) // p.block * p.block, -1, -p.block):
            rows = min(p.block, p.queries - top)
            keys, more = _seen(p, top + rows - 1), top + rows < p.queries
            q, dout, out = _at(p.q, head, p.heads, top), _at(dy, head, p.heads, top), _at(y, head, p.heads, top)
            rounded = False
            for i in range(rows):
                commons[i] = dot(dout + i * dy.row, out + i * y.row, p.value_size)
                rounded |= abs(logsumexp[head * p.queries + top + i]) > EXACT_LOGSUMEXP
            _products(p, head, top, rows, keys, weights, mask)
            product(keys, rows, p.value_size, v, p.v.row, 1, dout, 1, dy.row, dscores, p.stride, nothing(), False)
            for i in range(0, rows, LANES):
                shift, common = load(logsumexp + (head * p.queries + top + i), rows - i), load(commons + i, rows - i)
                correction = _correction(p, top + i, keys, weights + i, mask + i, shift) if rounded else spread(1)
                for key in range(keys):
                    at = key * p.stride + i
                    weight = exp(_score(p, weights + i, mask + i, key, top + i) - shift) * correction
                    used = weight * _kept(p, head, key, top + i) if p.draw.p else weight
                    store(weights + at, LANES, used)
                    store(dscores + at, LANES, (used * load(dscores + at, LANES) - weight * common) * p.scale)
            dqueries = _at(dq, head, p.heads, top)
            product(rows, p.size, keys, dscores, 1, p.stride, k, p.k.row, 1, dqueries, dq.row, nothing(), False)
            product(keys, p.size, rows, dscores, p.stride, 1, q, p.q.row, 1, dkeys, dk.row, nothing(), more)
            product(keys, p.value_size, rows, weights, p.stride, 1, dout, dy.row, 1, dvalues, dv.row, nothing(), more)


def _heads(x: Array, shape: Shape) -> Heads:
    if checked(x, shape).strides[3] != 4 or not x.flags.aligned:
        x = dense(x)
    return Heads(x, x.strides[0] // 4, x.strides[1] // 4, x.strides[2] // 4)


def _empty_heads(shape: Shape) -> Heads:
    """Room in which the heads lie side by side, as the next projection wants them."""
    batch, heads, rows, size = shape
    return Heads(empty((batch, rows, heads, size)).transpose(0, 2, 1, 3), rows * heads * size, size, heads * size)


def _arguments(
    q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float, draw: Draw
) -> AttentionArgs:
    expect(checked(q).ndim == checked(v).ndim == 4)
    (batch, heads, queries, size), (keys, value_size) = q.shape, v.shape[2:]
    added, shape = Heads(None, 0, 0, 0), (batch, heads, queries, keys)
    if mask is not None:
        expect(checked(mask).ndim == 4 and all(own in (1, full) for own, full in zip(mask.shape, shape, strict=True)))
        if mask.shape[3] != keys or mask.strides[3] != 4:
            mask = dense(np.broadcast_to(mask, (*mask.shape[:3], keys)))
        added = _heads(np.broadcast_to(mask, shape), shape)
    arrays = _heads(q, q.shape), _heads(k, (batch, heads, keys, size)), _heads(v, (batch, heads, keys, value_size))
    block = min(queries, 32 if queries <= 128 else BLOCK)  # small blocks skip more of a short causal sequence
    stride = -(-block // LANES) * LANES
    return AttentionArgs(*arrays, added, *shape, size, value_size, bool(causal), scale, draw, block, stride)


def _work(p: AttentionArgs) -> int:
    return p.batch * p.heads * p.queries * p.keys * (8 + (p.size + p.value_size) // 8)


@replaces_op
def attention(
    q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float, dropout_p: float, dropout_key: int
) -> tuple[Array, Array]:
    p = _arguments(q, k, v, mask, causal, scale, draw_of(dropout_p, dropout_key))
    y, logsumexp = _empty_heads((*q.shape[:3], p.value_size)), empty(q.shape[:3])
    tasks = tasks_for(_work(p), p.batch * p.heads * -(-p.queries // p.block))
    _forward(tasks, p, y, logsumexp, scratch=2 * p.keys * p.stride)
    return y.data, logsumexp


@replaces_op
def attention_backward(
    dy: Array,
    q: Array,
    k: Array,
    v: Array,
    y: Array,
    logsumexp: Array,
    mask: Array | None,
    causal: bool,
    scale: float,
    dropout_p: float,
    dropout_key: int,
) -> tuple[Array, Array, Array]:
    p = _arguments(q, k, v, mask, causal, scale, draw_of(dropout_p, dropout_key))
    y_shape = (*q.shape[:3], p.value_size)
    dq, dk, dv = _empty_heads(q.shape), _empty_heads(k.shape), _empty_heads(v.shape)
    kept = _heads(dy, y_shape), _heads(y, y_shape), dense(logsumexp, y_shape[:3])
    _backward(tasks_for(_work(p), p.batch * p.heads), p, *kept, dq, dk, dv, scratch=3 * p.keys * p.stride)
    return dq.data, dk.data, dv.data


@kernel
def _side_by_side(task: Task, rows: int, size: int, a: Floats, b: Floats, c: Floats, merged: Floats) -> None:
    start, stop = share(task, rows)
    for i in range(start * size, stop * size, size):
        copy(a + i, merged + 3 * i, size)
        copy(b + i, merged + (3 * i + size), size)
        copy(c + i, merged + (3 * i + 2 * size), size)


@replaces_op
def merge_qkv(dq: Array, dk: Array, dv: Array) -> Array:
    expect(checked(dq).ndim == 4)
    batch, heads, length, size = dq.shape
    parts = [dense(checked(part, dq.shape).transpose(0, 2, 1, 3)) for part in (dq, dk, dv)]
    merged = empty((batch, length, 3 * heads * size))
    _side_by_side(tasks_for(merged.size), batch * length, heads * size, *parts, merged)
    return merged
