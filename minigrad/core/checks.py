"""Checks of what a layer is given: shapes, ids, lengths and tuples. Their errors say which layer complained."""

import math
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, ArrayProxy, as_features, beside, on_gpu, to_numpy
from minigrad.core.module import Module
from minigrad.core.parameter import operand
from minigrad.core.printing import layer_error
from minigrad.errors import InputTypeError, LabelError, ShapeError
from minigrad.ops.indices import check_indices
from minigrad.ops.windows import Padding, Sizes, output_size, spans


def shape_error(module: Module, expected: str, got: tuple[int, ...], fix: str = "") -> ShapeError:
    """The error to raise for an input of the wrong shape."""
    return layer_error(ShapeError, module, f"needs {expected}, but got shape {tuple(got)}. {fix}")


def features_error(module: Module, x: Array, size: int) -> ShapeError:
    """The error to raise for an input that has not `size` features on its last axis."""
    if x.ndim > 2 and math.prod(x.shape[1:]) == size:
        fix = "Put nn.Flatten() before it."
    elif size in x.shape:
        fix = f"If the features are on axis {x.shape.index(size)}, move them last."
    else:
        fix = "Check the size of the layer before it."
    return shape_error(module, f"{size} features on the last axis", x.shape, fix)


def gradient_error(module: Module, dy: Array, shape: Sizes) -> ShapeError:
    """The error to raise for a gradient that has not the shape of the output."""
    return shape_error(module, f"a gradient with the shape of its output, {shape}", dy.shape)


def check_last_axis(module: Module, x: Array, size: int) -> None:
    """Refuse an input that has not `size` features on its last axis."""
    if x.shape[-1:] != (size,):
        raise features_error(module, x, size)


LAYOUTS = {0: "(B, C)", 1: "(B, C, L)", 2: "(B, C, H, W)", 3: "(B, C, D, H, W)"}


def find_axis(module: Module, dim: int, x: Array) -> int:
    """`dim` counted from the start. Refuses an input that has no such axis."""
    if not -x.ndim <= dim < x.ndim:
        raise shape_error(module, f"an input that has an axis {dim}", x.shape)
    return dim % x.ndim


def check_rank(module: Module, x: Array, *ranks: int) -> None:
    """Refuse an input that is not a batch of channels with one of these numbers of spatial axes."""
    if x.ndim - 2 not in ranks:
        fix = "For one sample pass x[None]; for one channel, x[:, None]." if x.ndim - 1 in ranks else ""
        raise shape_error(module, f"shape {' or '.join(LAYOUTS[rank] for rank in ranks)}", x.shape, fix)


def check_channels(module: Module, x: Array, channels: int) -> None:
    """Refuse an input that has not `channels` entries along axis 1."""
    if x.shape[1:2] != (channels,):
        last = x.ndim > 2 and x.shape[-1] == channels
        fix = "If the channels are last, use np.moveaxis(x, -1, 1)." if last else "Check the layer before it."
        raise shape_error(module, f"{channels} channel{'s' * (channels != 1)} on axis 1", x.shape, fix)


def check_windows(
    module: Module, shape: Sizes, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes
) -> Sizes:
    """The number of windows along each spatial axis. Refuses an input that is smaller than one window."""
    windows = output_size(shape[2:], kernel, stride, padding, dilation)
    if min(windows) < 1 or 0 in shape[2:]:
        least = tuple(max(span - sum(pair), 1) for span, pair in zip(spans(kernel, dilation), padding, strict=True))
        fix = "The kernel is larger than the input: use a smaller one, more padding, or less pooling before it."
        raise shape_error(module, f"a spatial size of at least {least}", shape, fix)
    return windows


def as_sequence(module: Module, x: Any, size: int | None, like: Array | None = None) -> Array:
    """`x` as features of shape (B, T, size)."""
    x = as_features(x, like)
    if x.ndim != 3:
        fix = "For one sequence, add a batch axis: x[None]." if x.ndim == 2 else ""
        raise shape_error(module, f"an input of shape (batch, time, {size or 'features'})", x.shape, fix)
    if size is not None:
        check_last_axis(module, x, size)
    return x


def as_integers(module: Module, name: str, values: Any) -> Array:
    """`values` as int64, on the device where they are: there they can be checked without a wait."""
    values = operand(values)
    values = values if on_gpu(values) or isinstance(values, ArrayProxy) else to_numpy(values)
    if values.dtype.kind not in "iu" and values.size:
        raise layer_error(
            InputTypeError, module, f"needs integer {name}, but got {values.dtype} of shape {values.shape}."
        )
    return values.astype(np.int64, copy=False)


def as_lengths(module: Module, lengths: Any, x: Array, least: int) -> Array | None:
    """How many steps of each row of x (B, T, C) are real, as int64 beside x. None means all."""
    if lengths is None:
        return None
    lengths, (batch, steps) = as_integers(module, "lengths", lengths), x.shape[:2]
    if lengths.shape != (batch,):
        raise shape_error(module, f"one length for each of the {batch} sequences", lengths.shape)
    try:
        check_indices(lengths - least, steps + 1 - least, None)
    except LabelError:
        wrong = next(length for length in to_numpy(lengths) if not least <= length <= steps)
        raise layer_error(ShapeError, module, f"needs lengths from {least} to {steps}, but got {wrong}.") from None
    return beside(lengths, x)


def unpack(module: Module, given: Any, sizes: tuple[int, ...], forms: str) -> tuple[Any, ...]:
    """The items of a tuple that has one of the `sizes`, padded with None to the largest. An array counts as one."""
    items = given if isinstance(given, tuple) else (given,)
    if len(items) not in sizes:
        got = f"a tuple of {len(items)}" if isinstance(given, tuple) else "one array"
        raise layer_error(InputTypeError, module, f"needs {forms}, but got {got}.")
    return (*items, *[None] * (max(sizes) - len(items)))


def tuple_size(given: Any) -> int:
    """How many items an input has, or 0 for a bare array: what `repack` needs to mirror it."""
    return len(given) if isinstance(given, tuple) else 0


def repack(size: int, *gradients: Any) -> Any:
    """The gradient of an input of this `tuple_size`. Items past those given have none."""
    return (*gradients, *[None] * size)[:size] if size else gradients[0]
