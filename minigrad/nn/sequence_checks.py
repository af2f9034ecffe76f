"""Reading the inputs of layers that work on sequences: features, ids, lengths, and tuples of them."""

from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, as_features, beside, on_gpu, to_numpy
from minigrad.core.checks import check_last_axis, locate, shape_error
from minigrad.core.module import Module
from minigrad.errors import ConfigError, InputTypeError, LabelError, ShapeError
from minigrad.ops.indices import check_indices


def check_batch_first(module: Module, batch_first: bool) -> None:
    """PyTorch's argument is taken so that ported code runs, but only as True."""
    if batch_first is not True:
        raise ConfigError(
            f"{type(module).__name__} is always batch first, so it cannot take batch_first={batch_first!r}. "
            "For time-first data, pass `x.swapaxes(0, 1)`."
        )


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
    values = values if on_gpu(values) else np.asarray(values)
    if values.dtype.kind not in "iu" and values.size:
        raise InputTypeError(f"{locate(module)} needs integer {name}, but got {values.dtype} of shape {values.shape}.")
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
        raise ShapeError(f"{locate(module)} needs lengths from {least} to {steps}, but got {wrong}.") from None
    return beside(lengths, x)


def unpack(module: Module, given: Any, sizes: tuple[int, ...], forms: str) -> tuple[Any, ...]:
    """The items of a tuple that has one of the `sizes`, padded with None to the largest. An array counts as one."""
    items = given if isinstance(given, tuple) else (given,)
    if len(items) not in sizes:
        got = f"a tuple of {len(items)}" if isinstance(given, tuple) else "one array"
        raise InputTypeError(f"{locate(module)} needs {forms}, but got {got}.")
    return (*items, *[None] * (max(sizes) - len(items)))


def tuple_size(given: Any) -> int:
    """How many items an input has, or 0 for a bare array: what `repack` needs to mirror it."""
    return len(given) if isinstance(given, tuple) else 0


def repack(size: int, *gradients: Any) -> Any:
    """The gradient of an input of this `tuple_size`. Items past those given have none."""
    return (*gradients, *[None] * size)[:size] if size else gradients[0]
