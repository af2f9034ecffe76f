"""Resizing the last axes of an array, one axis at a time.

Upsampling, adaptive pooling and padding with copies all make each output a weighted sum of a few inputs. A
`Stencil` lists the terms of those sums, and the backward is the same list with the two ends swapped:

    y[target] += weight · x[source]             dx[source] += weight · dy[target]
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from minigrad.backend.arrays import Array, beside, xp
from minigrad.ops.op import op


@dataclass(frozen=True, eq=False)
class Stencil:
    """A linear map along one axis. The three arrays are on the host, and have one entry for each term."""

    inputs: int
    outputs: int
    targets: Array
    sources: Array
    weights: Array

    @cached_property
    def transposed(self) -> "Stencil":
        return Stencil(self.outputs, self.inputs, self.sources, self.targets, self.weights)

    @cached_property
    def rounds(self) -> list[tuple[Array, Array, Array]]:
        """The terms in rounds that each name a target once at most, since `y[targets] += ...` drops repeats."""
        order = np.argsort(self.targets, kind="stable")
        order = order[self.weights[order] != 0]
        turn = np.arange(len(order)) - np.searchsorted(self.targets[order], self.targets[order])
        rounds = np.split(order[np.argsort(turn, kind="stable")], np.cumsum(np.bincount(turn))[:-1])
        return [(self.targets[terms], self.sources[terms], self.weights[terms]) for terms in rounds]


@op
def resample(x: Array, stencils: Sequence[Stencil]) -> Array:
    """Apply one stencil to each of the last axes of x."""
    # Work on the axes in the order that they have in memory, so that channels-last images move in blocks.
    order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
    x = x.transpose(order)
    for axis, stencil in enumerate(stencils, x.ndim - len(stencils)):
        x = resample_axis(x, stencil, order.index(axis))
    return x.transpose([order.index(axis) for axis in range(x.ndim)])


@resample.backward
def resample_backward(dy: Array, stencils: Sequence[Stencil]) -> Array:
    """dx: the transposed stencils, applied to dy."""
    return resample(dy, [stencil.transposed for stencil in stencils])


@op
def resample_axis(x: Array, stencil: Stencil, axis: int) -> Array:
    """y[target] = Σ weight · x[source], along one axis."""
    y = None
    for targets, sources, weights in stencil.rounds:
        terms = x.take(beside(sources, x), axis)
        if (weights != 1).any():
            terms *= beside(weights.astype(x.dtype).reshape(-1, *[1] * (x.ndim - axis - 1)), x)
        if len(targets) == stencil.outputs:
            y = terms if y is None else xp(x).add(y, terms, out=y)
        else:
            y = xp(x).zeros((*x.shape[:axis], stencil.outputs, *x.shape[axis + 1 :]), x.dtype) if y is None else y
            y.swapaxes(0, axis)[beside(targets, x)] += terms.swapaxes(0, axis)
    assert y is not None  # a stencil has at least one round
    return y


resample_axis.backward(lambda dy, stencil, axis: resample_axis(dy, stencil.transposed, axis))


def copying(inputs: int, sources: Array) -> Stencil:
    """Output i is a copy of input `sources[i]`."""
    return Stencil(inputs, len(sources), np.arange(len(sources)), sources, np.ones(len(sources)))


def interpolating(inputs: int, places: Array) -> Stencil:
    """Output i is read at the fractional index `places[i]`, on the line between its two neighbours."""
    places = np.clip(places, 0, inputs - 1)
    left = places.astype(np.int64)
    sources = np.concatenate([left, np.minimum(left + 1, inputs - 1)])
    weights = np.concatenate([1 - (places - left), places - left])
    return Stencil(inputs, len(places), np.tile(np.arange(len(places)), 2), sources, weights)


@lru_cache(maxsize=256)
def nearest(inputs: int, outputs: int, step: float, centred: bool) -> Stencil:
    """Output i copies the input under its start, or under its centre. An output is `step` inputs wide."""
    # In float32, as in PyTorch: where an edge falls exactly between two inputs, the rounding picks one.
    places = (np.arange(outputs, dtype=np.float32) + 0.5 * centred) * np.float32(step)
    return copying(inputs, np.minimum(places.astype(np.int64), inputs - 1))


@lru_cache(maxsize=256)
def linear(inputs: int, outputs: int, step: float, align_corners: bool) -> Stencil:
    """Output i interpolates at its centre. With `align_corners`, the first and last centres are the input's."""
    if align_corners or inputs == outputs:
        return interpolating(inputs, np.linspace(0, inputs - 1, outputs))
    return interpolating(inputs, (np.arange(outputs) + 0.5) * step - 0.5)


@lru_cache(maxsize=256)
def averaging(inputs: int, outputs: int) -> Stencil:
    """Output i is the mean of the inputs from ⌊i · inputs / outputs⌋ up to ⌈(i + 1) · inputs / outputs⌉."""
    bins = [np.arange(i * inputs // outputs, -(-(i + 1) * inputs // outputs)) for i in range(outputs)]
    sizes = np.array([len(members) for members in bins])
    return Stencil(inputs, outputs, np.arange(outputs).repeat(sizes), np.concatenate(bins), 1 / sizes.repeat(sizes))


@op
def adaptive_avg_pool(x: Array, size: tuple[int, ...]) -> Array:
    """The means of as many nearly equal bins along each spatial axis of x (B, C, *spatial) as `size` says."""
    if max(size) == 1:
        return x.mean(tuple(range(2, x.ndim)), keepdims=True)
    return resample(x, list(map(averaging, x.shape[2:], size)))


@adaptive_avg_pool.backward
def adaptive_avg_pool_backward(dy: Array, x_shape: tuple[int, ...]) -> Array:
    """Each bin's gradient is shared evenly among its entries."""
    if max(dy.shape[2:]) == 1:
        return np.broadcast_to(dy / int(np.prod(x_shape[2:])), x_shape)
    return resample_backward(dy, list(map(averaging, x_shape[2:], dy.shape[2:])))
