"""Activations and sums: one pass over memory in whatever order it lies, a vector at a time."""

from functools import partial

from .layout import channels_last, checked, dense, empty_channels_last, is_channels_last, register, replaces_op
from .runtime.compiling import inline, routine
from .runtime.launch import Task, kernel, share_vectors, tasks_for
from .runtime.memory import Array, empty
from .runtime.pointers import Floats
from .runtime.target import LANES
from .simd.functions import ACTIVATIONS, ERF, GELU, RELU, activation, activation_backward
from .simd.vectors import load, store

_COST = 4  # of an exponential, in simple operations, as far as memory lets it show


def alike(lead: Array, other: Array | None = None) -> tuple[Array, Array | None, Array]:
    """One or two operands and room for the result, all lying as `lead` does."""
    shape = checked(lead).shape
    if lead.ndim >= 3 and is_channels_last(lead):
        return lead, None if other is None else channels_last(other, shape), empty_channels_last(shape)
    return dense(lead), None if other is None else dense(other, shape), empty(shape)


@inline
def _each(kind: int, x: Floats, y: Floats, size: int) -> None:
    for j in range(0, size, LANES):
        store(y + j, size - j, activation(kind, load(x + j, size - j)))


@routine
def activate(kind: int, x: Floats, y: Floats, size: int) -> None:
    if kind == RELU:  # the commonest get loops of their own, with no choice left to make inside
        _each(RELU, x, y, size)
    elif kind == GELU:
        _each(GELU, x, y, size)
    else:
        _each(kind, x, y, size)


@inline
def _each_backward(kind: int, dy: Floats, kept: Floats, dx: Floats, start: int, stop: int) -> None:
    for j in range(start, stop, LANES):
        store(dx + j, stop - j, activation_backward(kind, load(dy + j, stop - j), load(kept + j, stop - j)))


@kernel
def _forward(task: Task, kind: int, x: Floats, y: Floats, size: int) -> None:
    start, stop = share_vectors(task, size)
    activate(kind, x + start, y + start, stop - start)


@kernel
def pass_back(task: Task, kind: int, dy: Floats, kept: Floats, dx: Floats, size: int) -> None:
    start, stop = share_vectors(task, size)
    if kind == RELU:
        _each_backward(RELU, dy, kept, dx, start, stop)
    elif kind == GELU:
        _each_backward(GELU, dy, kept, dx, start, stop)
    else:
        _each_backward(kind, dy, kept, dx, start, stop)


def forward(kind: int, x: Array) -> Array:
    x, _, y = alike(x)
    _forward(tasks_for(x.size * (1 if kind == RELU else _COST)), kind, x, y, x.size)
    return y


def backward(kind: int, dy: Array, kept: Array) -> Array:
    kept, aligned, dx = alike(kept, dy)
    pass_back(tasks_for(dx.size * (1 if kind == RELU else _COST)), kind, aligned, kept, dx, dx.size)
    return dx


register("erf", partial(forward, ERF))
for _name, _kind in ACTIVATIONS.items():
    register(_name, partial(forward, _kind))
    register(f"{_name}_backward", partial(backward, _kind))


@kernel
def _add(task: Task, a: Floats, b: Floats, y: Floats, size: int) -> None:
    start, stop = share_vectors(task, size)
    for j in range(start, stop, LANES):
        store(y + j, stop - j, load(a + j, stop - j) + load(b + j, stop - j))


@replaces_op
def add(a: Array, b: Array) -> Array:
    a, aligned, y = alike(a, checked(b))
    _add(tasks_for(y.size), a, aligned, y, y.size)
    return y
