"""Upsampling, adaptive pooling and padding along one axis: each output slice is a weighted sum of a few input slices.

The terms are sorted by their target once for each stencil, so that every output is written once, from registers.
"""

import functools
from math import prod
from typing import Any, NamedTuple

import numpy as np

from .layout import dense, expect, replaces_op
from .runtime.launch import Task, kernel, share, tasks_for
from .runtime.memory import Array, empty
from .runtime.pointers import Floats, Indices
from .runtime.target import LANES
from .simd.vectors import load, spread, store


class Terms(NamedTuple):
    """Those of output i are numbers starts[i] to starts[i + 1]."""

    starts: Indices
    sources: Indices
    weights: Floats
    inputs: int
    outputs: int


@functools.lru_cache(maxsize=256)
def _terms(stencil: Any) -> Terms:
    order = np.argsort(stencil.targets, kind="stable")
    order = order[stencil.weights[order] != 0]
    sources = stencil.sources[order].astype(np.int64)
    expect(stencil.outputs >= 1 and ((sources >= 0) & (sources < stencil.inputs)).all())
    starts = np.searchsorted(stencil.targets[order], np.arange(stencil.outputs + 1)).astype(np.int64)
    return Terms(starts, sources, stencil.weights[order].astype(np.float32), stencil.inputs, stencil.outputs)


@kernel
def _resample(task: Task, terms: Terms, outer: int, inner: int, x: Floats, y: Floats) -> None:
    starts, sources, weights, inputs, outputs = terms
    start, stop = share(task, outer * outputs)
    block, target = x + start // outputs * inputs * inner, start % outputs
    for number in range(start, stop):
        if inner == 1:
            y[number] = 0
            for term in range(starts[target], starts[target + 1]):
                y[number] += weights[term] * block[sources[term]]
        else:
            for j in range(0, inner, LANES):
                sums = spread(0)
                for term in range(starts[target], starts[target + 1]):
                    sums += weights[term] * load(block + (sources[term] * inner + j), inner - j)
                store(y + (number * inner + j), inner - j, sums)
        block, target = (block + inputs * inner, 0) if target + 1 == outputs else (block, target + 1)


@replaces_op
def resample_axis(x: Array, stencil: Any, axis: int) -> Array:
    x, terms = dense(x), _terms(stencil)
    expect(0 <= axis < x.ndim and x.shape[axis] == terms.inputs)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    y = empty((*before, terms.outputs, *after))
    _resample(tasks_for(x.size + y.size), terms, prod(before), prod(after), x, y)
    return y
