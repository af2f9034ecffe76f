"""ReLU's less common relatives, in one pass like `elementwise`. They stand apart to keep that quick to compile."""

from functools import partial

from .elementwise import alike
from .layout import expect, register
from .runtime.compiling import inline
from .runtime.launch import Task, kernel, share_vectors, tasks_for
from .runtime.memory import Array
from .runtime.pointers import Floats
from .runtime.target import LANES
from .simd.functions import exp, sigmoid
from .simd.vectors import Vector, load, magnitude, store, where

LEAKY_RELU, RELU6, HARDSIGMOID, HARDSWISH, ELU, MISH = range(6)


@inline
def _relu6(x: Vector) -> Vector:
    return where(x < 0, 0, where(x > 6, 6, x))


@inline
def _expm1(x: Vector) -> Vector:
    """eˣ − 1 for x ≤ 0. Near 0 the difference would cancel, and Taylor's series serves."""
    series = ((((x * (1 / 720) + 1 / 120) * x + 1 / 24) * x + 1 / 6) * x + 1 / 2) * x + 1
    return where(x > -0.25, x * series, exp(x) - 1)


@inline
def _mish_gate(x: Vector) -> Vector:
    """tanh(log(1 + eˣ)) = n / (n + 2), with n = eˣ · (eˣ + 2)."""
    power = exp(where(x > 20, 20, x))
    n = power * (power + 2)
    return n / (n + 2)


@inline
def _value(kind: int, x: Vector, setting: float) -> Vector:
    if kind == LEAKY_RELU:
        return where(x > 0, x, x * setting)
    if kind == RELU6:
        return _relu6(x)
    if kind == ELU:
        return where(x > 0, x, setting * _expm1(where(x > 0, 0, x)))
    if kind == MISH:
        return x * _mish_gate(x)
    gate = _relu6(x + 3) * (1 / 6)
    return gate if kind == HARDSIGMOID else x * gate


@inline
def _gradient(kind: int, dy: Vector, kept: Vector, setting: float) -> Vector:
    """`kept` is the output of ReLU6, and the input of the others."""
    if kind == LEAKY_RELU:
        return where(kept > 0, dy, dy * setting)
    if kind == RELU6:
        return where(((kept > 0) & (kept < 6)) | (kept != kept), dy, 0)
    if kind == ELU:
        return where(kept > 0, dy, dy * setting * exp(where(kept > 0, 0, kept)))
    if kind == MISH:
        gate = _mish_gate(kept)
        return dy * (gate + kept * (1 - gate * gate) * sigmoid(kept))
    dgate = where(magnitude(kept) < 3, dy * (1 / 6), 0)
    return dgate if kind == HARDSIGMOID else dy * _relu6(kept + 3) * (1 / 6) + kept * dgate


@kernel
def _forward(task: Task, kind: int, setting: float, x: Floats, y: Floats, size: int) -> None:
    start, stop = share_vectors(task, size)
    for j in range(start, stop, LANES):
        store(y + j, stop - j, _value(kind, load(x + j, stop - j), setting))


@kernel
def _backward(task: Task, kind: int, setting: float, dy: Floats, kept: Floats, dx: Floats, size: int) -> None:
    start, stop = share_vectors(task, size)
    for j in range(start, stop, LANES):
        store(dx + j, stop - j, _gradient(kind, load(dy + j, stop - j), load(kept + j, stop - j), setting))


def _tasks(kind: int, size: int) -> int:
    return tasks_for(size * (4 if kind >= ELU else 1))


def forward(kind: int, x: Array, setting: float = 1.0) -> Array:
    expect(isinstance(setting, int | float))  # PReLU's slopes are an array
    x, _, y = alike(x)
    _forward(_tasks(kind, y.size), kind, setting, x, y, y.size)
    return y


def backward(kind: int, dy: Array, kept: Array, setting: float = 1.0) -> Array:
    expect(isinstance(setting, int | float))
    kept, aligned, dx = alike(kept, dy)
    _backward(_tasks(kind, dx.size), kind, setting, aligned, kept, dx, dx.size)
    return dx


for _name, _kind in {"relu6": RELU6, "hardsigmoid": HARDSIGMOID, "hardswish": HARDSWISH, "mish": MISH}.items():
    register(_name, partial(lambda kind, x: forward(kind, x), _kind))
    register(f"{_name}_backward", partial(lambda kind, dy, kept: backward(kind, dy, kept), _kind))
register("leaky_relu", lambda x, slope: forward(LEAKY_RELU, x, slope))
register("leaky_relu_backward", lambda dy, x, slope: backward(LEAKY_RELU, dy, x, slope))
register("elu", lambda x, alpha=1.0: forward(ELU, x, alpha))
register("elu_backward", lambda dy, x, alpha=1.0: backward(ELU, dy, x, alpha))
