"""Attention, one head and one block of queries at a time.

A block's scores against all the keys that it may see fit in a thread's cache, and go from the first product through
the softmax into the second without reaching main memory. So memory grows with the sequence length and not with its
square, and a causal block skips the keys beyond it. Backward computes the weights again from their logsumexp.
Heads are read where they lie, in the output of the projection, by their strides.
"""

import math
from typing import NamedTuple

import numpy as np

from .compiling import inline
from .copying import clear, copy
from .dropout import Draw, draw_of, factors
from .functions import exp
from .launch import Task, kernel, share, tasks_for
from .layout import Shape, checked, dense, expect, replaces_op
from .memory import Array, empty
from .pointers import Floats, given, nothing
from .product import product
from .softmax import exponentiate, peak_of, scale_by
from .target import LANES
from .vectors import load, spread, store, total


class Heads(NamedTuple):
    """An array (B, heads, rows, columns) with contiguous rows, by its strides in floats."""

    data: Floats
    sample: int
    head: int
    row: int


class Problem(NamedTuple):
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
def _seen(p: Problem, query: int) -> int:
    """How many keys a query sees."""
    return max(0, query + 1 + p.keys - p.queries) if p.causal else p.keys


@inline
def _scores(p: Problem, head: int, top: int, rows: int, keys: int, scores: Floats) -> None:
    """scale · q · kᵀ + mask for a block of queries."""
    q, k = _at(p.q, head, p.heads, top), _at(p.k, head, p.heads, 0)
    product(rows, keys, p.size, q, p.q.row, 1, k, 1, p.k.row, scores, p.stride, nothing(), False)
    mask = _at(p.mask, head, p.heads, top)
    for i in range(rows):
        for j in range(0, keys, LANES):
            at = scores + (i * p.stride + j)
            score = load(at, keys - j) * p.scale
            store(at, keys - j, score + load(mask + (i * p.mask.row + j), keys - j) if given(p.mask.data) else score)


@kernel
def _forward(task: Task, p: Problem, y: Heads, logsumexp: Floats) -> None:
    blocks, scores = (p.queries + p.block - 1) // p.block, task.scratch
    start, stop = share(task, p.batch * p.heads * blocks)
    for number in range(start, stop):
        head, top = number // blocks, number % blocks * p.block
        rows = min(p.block, p.queries - top)
        keys = max(1, _seen(p, top + rows - 1))
        _scores(p, head, top, rows, keys, scores)
        for i in range(rows):
            row, seen, query = scores + i * p.stride, _seen(p, top + i), head * p.queries + top + i
            peak = peak_of(row, seen)
            denominator = exponentiate(row, 0 if peak == -math.inf else peak, row, seen)
            logsumexp[query] = math.inf if denominator == 0 else peak + math.log(denominator)
            scale_by(row, 0 if denominator == 0 else 1 / denominator, seen)
            for j in range(0, seen if p.draw.p else 0, LANES):
                store(row + j, seen - j, load(row + j, seen - j) * factors(p.draw, query * p.keys + j))
            clear(row + seen, keys - seen)
        v, target = _at(p.v, head, p.heads, 0), _at(y, head, p.heads, top)
        product(rows, p.value_size, keys, scores, p.stride, 1, v, p.v.row, 1, target, y.row, nothing(), False)


@inline
def _softmax_backward(
    p: Problem, query: int, seen: int, logsumexp: float, common: float, scores: Floats, dscores: Floats
) -> None:
    """Turn a row of scores into the weights that were used, and dy · vᵀ into the gradient of q · kᵀ."""
    for j in range(0, seen, LANES):
        weights, dweights = exp(load(scores + j, seen - j) - logsumexp), load(dscores + j, seen - j)
        kept = factors(p.draw, query * p.keys + j) if p.draw.p else spread(1)
        store(scores + j, seen - j, weights * kept)
        store(dscores + j, seen - j, weights * (dweights * kept - common) * p.scale)


@kernel
def _backward(task: Task, p: Problem, dy: Heads, y: Heads, logsumexp: Floats, dq: Heads, dk: Heads, dv: Heads) -> None:
    weights, dscores = task.scratch, task.scratch + p.block * p.stride
    start, stop = share(task, p.batch * p.heads)
    for head in range(start, stop):
        k, v = _at(p.k, head, p.heads, 0), _at(p.v, head, p.heads, 0)
        dkeys, dvalues = _at(dk, head, p.heads, 0), _at(dv, head, p.heads, 0)
        # The last block sees every key, so going backwards it sets dk and dv, and the others add to them.
        for top in range((p.queries - 1) // p.block * p.block, -1, -p.block):
            rows = min(p.block, p.queries - top)
            keys, more = max(1, _seen(p, top + rows - 1)), top + rows < p.queries
            q, gradient, output = _at(p.q, head, p.heads, top), _at(dy, head, p.heads, top), _at(y, head, p.heads, top)
            _scores(p, head, top, rows, keys, weights)
            product(rows, keys, p.value_size, gradient, dy.row, 1, v, 1, p.v.row, dscores, p.stride, nothing(), False)
            for i in range(rows):
                at, seen, query, sums = i * p.stride, _seen(p, top + i), head * p.queries + top + i, spread(0)
                for j in range(0, p.value_size, LANES):
                    left = p.value_size - j
                    sums += load(gradient + (i * dy.row + j), left) * load(output + (i * y.row + j), left)
                _softmax_backward(p, query, seen, logsumexp[query], total(sums), weights + at, dscores + at)
                clear(weights + (at + seen), keys - seen)
                clear(dscores + (at + seen), keys - seen)
            dqueries = _at(dq, head, p.heads, top)
            product(rows, p.size, keys, dscores, p.stride, 1, k, p.k.row, 1, dqueries, dq.row, nothing(), False)
            product(keys, p.size, rows, dscores, 1, p.stride, q, p.q.row, 1, dkeys, dk.row, nothing(), more)
            product(
                keys, p.value_size, rows, weights, 1, p.stride, gradient, dy.row, 1, dvalues, dv.row, nothing(), more
            )


def _heads(x: Array, shape: Shape) -> Heads:
    if checked(x, shape).strides[3] != 4 or not x.flags.aligned:
        x = dense(x)
    return Heads(x, x.strides[0] // 4, x.strides[1] // 4, x.strides[2] // 4)


def _empty_heads(batch: int, heads: int, rows: int, size: int) -> Heads:
    """Room in which the heads lie side by side, as the next projection wants them."""
    return Heads(empty((batch, rows, heads, size)).transpose(0, 2, 1, 3), rows * heads * size, size, heads * size)


def _problem(q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float, draw: Draw) -> Problem:
    expect(checked(q).ndim == checked(v).ndim == 4)
    (batch, heads, queries, size), (keys, value_size) = q.shape, v.shape[2:]
    added, shape = Heads(None, 0, 0, 0), (batch, heads, queries, keys)
    if mask is not None:
        expect(checked(mask).ndim == 4 and all(own in (1, full) for own, full in zip(mask.shape, shape, strict=True)))
        if mask.shape[3] != keys or mask.strides[3] != 4:
            mask = dense(np.broadcast_to(mask, (*mask.shape[:3], keys)))
        added = _heads(np.broadcast_to(mask, shape), shape)
    arrays = _heads(q, q.shape), _heads(k, (batch, heads, keys, size)), _heads(v, (batch, heads, keys, value_size))
    # Small blocks skip more of a short causal sequence; large ones pack the keys less often.
    block = min(queries, 32 if causal and queries <= 128 else 96)
    stride = (keys + 15) // 16 * 16 | 16  # an odd number of cache lines, so that a column spreads over the cache
    return Problem(*arrays, added, *shape, size, value_size, bool(causal), scale, draw, block, stride)


def _work(p: Problem) -> int:
    return p.batch * p.heads * p.queries * p.keys * (8 + (p.size + p.value_size) // 8)


@replaces_op
def attention(
    q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float, dropout_p: float, dropout_key: int
) -> tuple[Array, Array]:
    p = _problem(q, k, v, mask, causal, scale, draw_of(dropout_p, dropout_key))
    y, logsumexp = _empty_heads(*q.shape[:3], p.value_size), empty(q.shape[:3])
    tasks = tasks_for(_work(p), p.batch * p.heads * -(-p.queries // p.block))
    _forward(tasks, p, y, logsumexp, scratch=p.block * p.stride)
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
    p = _problem(q, k, v, mask, causal, scale, draw_of(dropout_p, dropout_key))
    y_shape = (*q.shape[:3], p.value_size)
    dq, dk, dv = _empty_heads(*q.shape), _empty_heads(*k.shape), _empty_heads(*v.shape)
    kept = _heads(dy, y_shape), _heads(y, y_shape), dense(logsumexp, y_shape[:3])
    _backward(tasks_for(_work(p), p.batch * p.heads), p, *kept, dq, dk, dv, scratch=2 * p.block * p.stride)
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
