"""The geometry of a window that slides over the spatial axes of an array (B, C, *spatial), of any rank.

`kernel`, `stride` and `dilation` hold one number for each spatial axis, and `padding` one (before, after) pair.
Along an axis, position k of window i looks at the input at  i · stride + k · dilation − before.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import Any, TypeAlias

Sizes: TypeAlias = tuple[int, ...]
Padding: TypeAlias = tuple[tuple[int, int], ...]
Index: TypeAlias = tuple[Any, ...]


def spans(kernel: Sizes, dilation: Sizes) -> Sizes:
    """How far a window reaches along each axis, from its first position to its last."""
    return tuple(gap * (size - 1) + 1 for size, gap in zip(kernel, dilation, strict=True))


@lru_cache(maxsize=1024)
def output_size(spatial: Sizes, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes) -> Sizes:
    """How many windows fit along each axis."""
    axes = zip(spatial, spans(kernel, dilation), stride, padding, strict=True)
    return tuple((size + before + after - span) // step + 1 for size, span, step, (before, after) in axes)


@lru_cache(maxsize=1024)
def ceil_padding(spatial: Sizes, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes) -> Padding:
    """`padding`, widened so that a last window may hang over the end, provided that it starts before the input ends."""
    widened = []
    for size, span, step, (before, after) in zip(spatial, spans(kernel, dilation), stride, padding, strict=True):
        overhang = -(size + before + after - span) % step
        last_start = size + after + overhang - span
        widened.append((before, after + overhang if last_start < size else after))
    return tuple(widened)


def taps(
    spatial: Sizes, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes
) -> Iterator[tuple[Index, Index]]:
    """For each position within the window, in row-major order, a pair of indices `(windows, inputs)`.

    At that position, the windows `y[windows]` look at `x[inputs]`, and all other windows at padding. So a loop
    over the few positions, and not over the many windows, visits everything, and nothing is ever padded.
    """
    counts = output_size(spatial, kernel, stride, padding, dilation)
    axes = [
        [_overlap(size, count, step, position * gap - before) for position in range(width)]
        for size, count, width, step, (before, _), gap in zip(
            spatial, counts, kernel, stride, padding, dilation, strict=True
        )
    ]
    for overlaps in product(*axes):
        yield (..., *(windows for windows, _ in overlaps)), (..., *(inputs for _, inputs in overlaps))


def _overlap(size: int, count: int, step: int, offset: int) -> tuple[slice, slice]:
    """Those of `count` windows i for which i · step + offset is inside the input, and the places that they read."""
    first = max(0, -(offset // step))
    last = min(count - 1, (size - 1 - offset) // step)
    if last < first:
        return slice(0, 0), slice(0, 0)
    return slice(first, last + 1), slice(first * step + offset, last * step + offset + 1, step)
