"""Convolution and pooling for the engine. Run it, and a small network learns to read digits.

Images have the shape (B, C, H, W): batch, channels, height and width.
"""

from typing import Any

import numpy as np

from minigrad.course.engine import Array, Grads, Linear, Module, Parameter, ReLU, Sequential, rng, train_on_digits


def windows(x: Array, size: int, stride: int) -> Array:
    """Every square of `size` × `size` pixels, `stride` pixels apart, as (B, C, rows, columns, size, size)."""
    return np.lib.stride_tricks.sliding_window_view(x, (size, size), axis=(2, 3))[:, :, ::stride, ::stride]


def windows_backward(dy: Array, shape: tuple[int, ...], stride: int) -> Array:
    """From the gradient of the windows to that of the images, which had `shape`."""
    rows, columns, size = dy.shape[2:5]
    dx = np.zeros(shape, dy.dtype)
    for i, j in np.ndindex(size, size):
        dx[:, :, i : i + rows * stride : stride, j : j + columns * stride : stride] += dy[..., i, j]
    return dx


class Conv2d(Module):
    """y[b, o, r, c] = Σ window[b, :, r, c] · weight[o] + bias[o], with weight (outputs, inputs, size, size)."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        self.size, self.stride = size, stride
        self.weight = Parameter(rng.uniform(-1, 1, (outputs, inputs, size, size)) / (inputs * size**2) ** 0.5)
        self.bias = Parameter(np.zeros(outputs))

    def traced_forward(self, x: Array) -> tuple[Array, Any]:
        y = np.einsum("bnrcij,onij->borc", windows(x, self.size, self.stride), self.weight.data, optimize=True)
        return y + self.bias.data[:, None, None], x

    def backprop(self, trace: Any, dy: Array) -> tuple[Array, Grads]:
        dwindows = np.einsum("borc,onij->bnrcij", dy, self.weight.data, optimize=True)
        dweight = np.einsum("borc,bnrcij->onij", dy, windows(trace, self.size, self.stride), optimize=True)
        return windows_backward(dwindows, trace.shape, self.stride), {"weight": dweight, "bias": dy.sum((0, 2, 3))}


class MaxPool2d(Module):
    """The largest pixel of each window, in each channel. The windows do not overlap: their stride is `size`."""

    def __init__(self, size: int) -> None:
        self.size = size

    def traced_forward(self, x: Array) -> tuple[Array, Any]:
        squares = windows(x, self.size, self.size)
        flat = squares.reshape(*squares.shape[:4], -1)
        return flat.max(-1), (x.shape, flat.argmax(-1))

    def backprop(self, trace: Any, dy: Array) -> tuple[Array, Grads]:
        shape, winners = trace
        dflat = dy[..., None] * (winners[..., None] == np.arange(self.size**2))
        return windows_backward(dflat.reshape(*dy.shape, self.size, self.size), shape, self.size), {}


class Flatten(Module):
    """From (B, C, H, W) to (B, C · H · W)."""

    def traced_forward(self, x: Array) -> tuple[Array, Any]:
        return x.reshape(len(x), -1), x.shape

    def backprop(self, trace: Any, dy: Array) -> tuple[Array, Grads]:
        return dy.reshape(trace), {}


def small_cnn() -> Module:
    """A network from images (B, 1, 8, 8) to logits (B, 10), with at most 2,000 numbers in its parameters."""
    return Sequential(Conv2d(1, 16, 3), ReLU(), MaxPool2d(2), Flatten(), Linear(16 * 3 * 3, 10))


if __name__ == "__main__":
    train_on_digits(small_cnn(), shape=(1, 8, 8))
