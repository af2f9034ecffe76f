"""Checks of the functions' arguments. A kernel trusts its shapes, so they must be right before it runs."""

from typing import Any

import numpy as np

from minigrad.autodiff.elementwise import floats
from minigrad.errors import ConfigError, ShapeError
from minigrad.ops.windows import Padding, Sizes


def require(fits: bool, function: str, expected: str, **arrays: Any) -> None:
    """Refuse arrays whose shapes do not fit."""
    if not fits:
        got = ", ".join(f"{name} {array.shape}" for name, array in arrays.items() if array is not None)
        raise ShapeError(f"{function} needs {expected}, but got {got}.")


def optional(function: str, name: str, array: Any, shape: Sizes, like: Any) -> Any:
    """None, or floats of this shape with the dtype of `like`."""
    if array is None:
        return None
    array = floats(array, like)
    if array.shape != shape:
        raise ShapeError(f"{function} needs {name} of shape {shape}, but got shape {array.shape}.")
    return array


def axis_of(x: Any, axis: int) -> int:
    """`axis` counted from the start. Refuses one that `x` lacks."""
    if not -x.ndim <= axis < x.ndim:
        raise ShapeError(f"An array of shape {x.shape} has no axis {axis}.")
    return int(axis % x.ndim)


def each_axis(name: str, given: Any, rank: int, least: int = 1) -> Sizes:
    """A whole number for each spatial axis, out of one for all or one for each."""
    sizes = tuple(given) if isinstance(given, (tuple, list, np.ndarray)) else (given,) * rank
    if len(sizes) != rank or not all(isinstance(size, (int, np.integer)) and size >= least for size in sizes):
        raise ConfigError(f"`{name}` is one whole number of at least {least}, or {rank} of them, not {given!r}.")
    return tuple(map(int, sizes))


def each_side(padding: Any, rank: int, least: int = 0) -> Padding:
    """A (before, after) pair for each spatial axis, out of one number, or a number or a pair for each."""
    entries = padding if isinstance(padding, (tuple, list, np.ndarray)) else (padding,) * rank
    if len(entries) != rank:
        raise ConfigError(f"`padding` is one number, or a number or a pair for each of {rank} axes, not {padding!r}.")
    return tuple((before, after) for before, after in (each_axis("padding", entry, 2, least) for entry in entries))
