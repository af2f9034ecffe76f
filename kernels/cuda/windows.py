"""The geometry that convolution and pooling share: `struct Window` of windows.cuh."""

import functools
from math import prod
from typing import NamedTuple, TypeAlias

Sizes: TypeAlias = tuple[int, ...]
Padding: TypeAlias = tuple[tuple[int, int], ...]

AXES = 3
LARGEST_PLANE = 2**30  # with its padding; places within it are 32-bit


class Axis(NamedTuple):
    input: int = 1
    output: int = 1
    kernel: int = 1
    stride: int = 1
    before: int = 0
    dilation: int = 1


class Window(NamedTuple):
    d: Axis
    h: Axis
    w: Axis
    inputs: int
    outputs: int
    taps: int

    def output_shape(self, rank: int) -> Sizes:
        return (self.d.output, self.h.output, self.w.output)[AXES - rank :]


def window_over(x_shape: Sizes, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes) -> Window | None:
    """The window on the spatial axes of an array, or None where the kernels are not made for it."""
    return _window(tuple(x_shape[2:]), tuple(kernel), tuple(stride), tuple(map(tuple, padding)), tuple(dilation))


@functools.lru_cache(maxsize=1024)
def _window(plane: Sizes, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes) -> Window | None:
    axes = [
        Axis(size, (size + before + after - gap * (taps - 1) - 1) // step + 1, taps, step, before, gap)
        for size, taps, step, (before, after), gap in zip(plane, kernel, stride, padding, dilation, strict=True)
    ]
    padded = prod(size + abs(before) + abs(after) for size, (before, after) in zip(plane, padding, strict=True))
    if len(axes) > AXES or max(padded, *stride, *dilation, 0) > LARGEST_PLANE:
        return None
    if any(min(axis.input, axis.output) < 1 for axis in axes):
        return None
    d, h, w = [Axis()] * (AXES - len(axes)) + axes
    return Window(d, h, w, prod(plane), d.output * h.output * w.output, prod(kernel))
