"""Checks of settings, such as a constructor's arguments: numbers, choices, axes, and sizes for each axis."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from minigrad.core.module import Module
from minigrad.errors import ConfigError, InputTypeError
from minigrad.ops.windows import Padding, Sizes

T = TypeVar("T")


def _name(owner: object) -> str:
    """`owner` is the object that is being built, or the function that was called."""
    return getattr(owner, "__name__", type(owner).__name__)


def whole_number(owner: object, name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """An argument that must be an integer from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ConfigError(f"{_name(owner)} needs {name} to be a whole number {bounds}, not {value!r}.")
    return int(value)


def real_number(owner: object, name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> float:
    """A constructor's argument that must be a finite number from `least` to `most`."""
    if not isinstance(value, int | float | np.integer | np.floating) or not math.isfinite(value):
        raise ConfigError(f"{_name(owner)} needs {name} to be a finite number, not {value!r}.")
    if not least <= value <= most:
        bounds = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise ConfigError(f"{_name(owner)} needs {name} to be {bounds}, not {value!r}.")
    return float(value)


def one_of(owner: object, name: str, value: T, choices: Sequence[T]) -> T:
    """A constructor's argument that must be one of `choices`."""
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ConfigError(f"{_name(owner)} needs {name} to be one of {listed}, not {value!r}.")
    return value


def axis_number(owner: object, name: str, value: Any) -> int:
    """A constructor's argument that names an axis, counted from the end if negative."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ConfigError(f"{_name(owner)} needs {name} to be the number of an axis, not {value!r}.")
    return int(value)


def each_axis(owner: object, name: str, value: Any, rank: int) -> tuple[Any, ...]:
    """A constructor's argument that is given once for all of `rank` axes, or once for each."""
    values = tuple(value) if np.iterable(value) and not isinstance(value, str) else (value,)
    if len(values) not in (1, rank):
        raise ConfigError(
            f"{_name(owner)} needs {name} to be one value, or one for each of {rank} spatial "
            f"{'axis' if rank == 1 else 'axes'}, not {value!r}."
        )
    return values * (rank // len(values))


def axis_sizes(owner: object, name: str, value: Any, rank: int, least: int = 1) -> Sizes:
    """`each_axis` for whole numbers."""
    return tuple(whole_number(owner, name, size, least) for size in each_axis(owner, name, value, rank))


def axis_padding(owner: object, value: Any, rank: int) -> tuple[Any, ...]:
    """`each_axis` for padding, where an axis has one number for both ends, or a (before, after) pair."""
    return tuple(
        axis_sizes(owner, "a (before, after) padding", entry, 2, least=0)
        if isinstance(entry, tuple | list)
        else whole_number(owner, "padding", entry, least=0)
        for entry in each_axis(owner, "padding", value, rank)
    )


def padding_pairs(padding: tuple[Any, ...]) -> Padding:
    """What `axis_padding` returned, with a pair for every axis."""
    return tuple([entry if type(entry) is tuple else (entry, entry) for entry in padding])


def child_module(owner: object, value: Any) -> Module:
    """A constructor's argument that must be a module."""
    if isinstance(value, Module):
        return value
    if isinstance(value, type) and issubclass(value, Module):
        raise InputTypeError(f"{type(owner).__name__} got the class {value.__name__}. Call it: {value.__name__}(...).")
    fix = " Unpack it with a star: `*layers`." if isinstance(value, list | tuple) else ""
    raise InputTypeError(f"{type(owner).__name__} holds modules, but got {type(value).__name__}.{fix}")


def check_batch_first(module: Module, batch_first: bool) -> None:
    """PyTorch's argument is taken so that ported code runs, but only as True."""
    if batch_first is not True:
        raise ConfigError(
            f"{type(module).__name__} is always batch first, so it cannot take batch_first={batch_first!r}. "
            "For time-first data, pass `x.swapaxes(0, 1)`."
        )
