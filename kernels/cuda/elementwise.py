"""Bias, activations and dropout."""

from functools import partial

from .launcher import Array, Source, each, new, one_each, suits

SOURCE = Source("elementwise.cu")
ACTIVATIONS = ("relu", "sigmoid", "tanh", "gelu", "gelu_tanh", "silu", "erf")  # as the enum has them
SLOPE_FROM_OUTPUT = ("relu", "sigmoid", "tanh")


def activate(name: str, x: Array) -> Array:
    if not suits(x):
        return NotImplemented
    y = new(*x.shape)
    SOURCE.launch("activate", each(x.size), x, None, None, y, x.size, 1, ACTIVATIONS.index(name))
    return y


def activate_backward(name: str, dy: Array, kept: Array) -> Array:
    if not suits(dy, kept) or dy.shape != kept.shape:
        return NotImplemented
    dx = new(*dy.shape)
    SOURCE.launch("activate_backward", each(dy.size), dy, kept, dx, dy.size, ACTIVATIONS.index(name))
    return dx


def linear_activation(x: Array, weight: Array, bias: Array | None, activation: str) -> Array:
    if not suits(x, weight, bias) or not one_each(len(weight), bias):
        return NotImplemented
    sums = (x.reshape(-1, x.shape[-1]) @ weight.T).reshape(*x.shape[:-1], len(weight))
    y = sums if activation in SLOPE_FROM_OUTPUT else new(*sums.shape)
    kind = ACTIVATIONS.index(activation)
    SOURCE.launch("activate", each(y.size), sums, bias, None if y is sums else sums, y, y.size, len(weight), kind)
    return y, sums


def dropout_settings(p: float, key: int) -> tuple[int, float, float]:
    """The fields of `struct Dropout`."""
    return key, p, 1 / (1 - p) if p < 1 else 0.0


def dropout(x: Array, p: float, key: int) -> Array:
    if not suits(x):
        return NotImplemented
    y = new(*x.shape)
    SOURCE.launch("drop", each(x.size), x, y, x.size, dropout_settings(p, key))
    return y


KERNELS = {
    "dropout": dropout,
    "linear_activation": linear_activation,
    **{name: partial(activate, name) for name in ACTIVATIONS},
    **{f"{name}_backward": partial(activate_backward, name) for name in ACTIVATIONS[:-1]},
}
