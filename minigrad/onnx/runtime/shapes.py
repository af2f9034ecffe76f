"""Reshaping, cutting and padding, where the sizes are known only when the model runs."""

from math import prod
from typing import Any, Literal

import numpy as np

from minigrad.errors import ShapeError
from minigrad.onnx.runtime.common import Number, Numbers


def reshape(x: Any, shape: Numbers, *, allowzero: bool = False) -> Any:
    """A size of 0 stands for the input's size on that axis, unless `allowzero` is set."""
    return x.reshape([x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)])


def flatten(x: Any, axis: int = 1) -> Any:
    """A matrix: the axes before `axis` are its rows, and the others its columns."""
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


def expand(x: Any, shape: Numbers) -> Any:
    """Broadcast `x` and `shape` against each other."""
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape)))


def crop(x: Any, starts: Numbers, ends: Numbers, axes: Numbers = None, steps: Numbers = None) -> Any:
    """ONNX's Slice. Unlike in Python, a backward slice that starts before the beginning takes the first entry."""
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(ends), strict=True):
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


def split(x: Any, sizes: Any, axis: int = 0) -> list[Any]:
    """Pieces of these sizes; or so many pieces of one size, of which the last may fall short."""
    length = x.shape[axis]
    if isinstance(sizes, int):
        return list(np.split(x, [-(-length // sizes) * piece for piece in range(1, sizes)], axis))
    if sum(sizes) != length:
        raise ShapeError(f"Split cannot cut axis {axis} of shape {x.shape} into the sizes {tuple(sizes)}.")
    return list(np.split(x, np.cumsum(sizes[:-1], dtype=int).tolist(), axis))


def split_to_sequence(x: Any, sizes: Any = None, axis: int = 0, keepdims: bool = True) -> list[Any]:
    """Pieces of these sizes, or all of one size. Without `sizes`, single entries, which may lose the axis."""
    if sizes is None and not keepdims:
        return list(np.moveaxis(x, axis, 0))
    if sizes is None or isinstance(sizes, int):
        whole, rest = divmod(x.shape[axis], sizes or 1)
        sizes = [sizes or 1] * whole + [rest] * bool(rest)
    return split(x, sizes, axis) if sizes else []


def pad(
    x: Any,
    pads: Numbers,
    fill: Number = None,
    axes: Numbers = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Any:
    """`pads` lists what goes before each axis, and then what goes after each. A negative one crops."""
    axes = range(x.ndim) if axes is None else axes
    widths = [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        widths[axis] = (before, after)
    if not any(pads):
        return x
    kept = tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in widths)
    widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    # A constant border may itself be cropped; one of copies is made from what is left.
    return np.pad(x, widths, constant_values=fill or 0)[kept] if mode == "constant" else np.pad(x[kept], widths, mode)


def depth_to_space(x: Any, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Any:
    """(B, C · b², H, W) to (B, C, H · b, W · b). With CRD, a block's channels are neighbours: a pixel shuffle."""
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    if mode == "DCR":
        blocks = x.reshape(batch, blocksize, blocksize, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, channels, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, channels, height * blocksize, width * blocksize)


def space_to_depth(x: Any, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Any:
    """The inverse of `depth_to_space`."""
    (batch, channels), height, width = x.shape[:2], x.shape[2] // blocksize, x.shape[3] // blocksize
    blocks = x.reshape(batch, channels, height, blocksize, width, blocksize)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape(batch, channels * blocksize**2, height, width)


def sequence_insert(items: Any, item: Any, position: Number = None) -> list[Any]:
    """A new list with `item` at `position`, by default the end."""
    position = len(items) if position is None else position
    if abs(position) > len(items):
        raise ShapeError(f"A sequence of {len(items)} has no position {position}.")
    return [*items[:position], item, *items[position:]]


def sequence_erase(items: Any, position: Number = None) -> list[Any]:
    """A new list without the item at `position`, by default the last."""
    kept = list(items)
    del kept[-1 if position is None else position]
    return kept


def stack(items: list[Any], empty: Any, axis: int = 0) -> Any:
    """What a loop collected, as one array; `empty` if it took no step."""
    return np.stack(items, axis) if items else empty
