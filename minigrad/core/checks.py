"""Checks that layers share, with errors that say which layer of the model complained."""

import inspect
import math
from typing import Any

from minigrad.backend.arrays import Array
from minigrad.core.module import Module, walk
from minigrad.core.printing import heading
from minigrad.errors import InputTypeError, ShapeError


def locate(module: Module) -> str:
    """`Layer 'blocks.2' (Linear(...))`, for an error message.

    A layer does not know its path, since several models may hold it. The call stack does: the outermost module
    on it that contains this one is the model. Looking only when something is wrong costs a good step nothing.
    """
    path, frame = "", inspect.currentframe()
    while frame is not None:
        caller = frame.f_locals.get("self")
        if isinstance(caller, Module):
            path = next((found for found, member in walk(caller) if member is module), path)
        frame = frame.f_back
    return f"Layer {path!r}, {heading(module)}," if path else heading(module)


def shape_error(module: Module, expected: str, got: tuple[int, ...], fix: str = "") -> ShapeError:
    """The error to raise for an input of the wrong shape."""
    return ShapeError(f"{locate(module)} needs {expected}, but got shape {tuple(got)}. {fix}".strip())


def check_last_axis(module: Module, x: Array, size: int) -> None:
    """Refuse an input that has not `size` features on its last axis."""
    if x.shape[-1:] != (size,):
        if x.ndim > 2 and math.prod(x.shape[1:]) == size:
            fix = "Put nn.Flatten() before it."
        elif size in x.shape:
            fix = f"If the features are on axis {x.shape.index(size)}, move them last."
        else:
            fix = "Check the size of the layer before it."
        raise shape_error(module, f"{size} features on the last axis", x.shape, fix)


def check_dy(module: Module, dy: Array, shape: tuple[int, ...]) -> None:
    """Refuse a gradient that has not the shape of the output. NumPy would broadcast some of them in silence."""
    if dy.shape != shape:
        raise shape_error(module, f"a gradient with the shape of its output, {shape}", dy.shape)


def child_module(owner: object, value: Any) -> Module:
    """A constructor's argument that must be a module."""
    if isinstance(value, Module):
        return value
    if isinstance(value, type) and issubclass(value, Module):
        raise InputTypeError(f"{type(owner).__name__} got the class {value.__name__}. Call it: {value.__name__}(...).")
    fix = " Unpack it with a star: `*layers`." if isinstance(value, list | tuple) else ""
    raise InputTypeError(f"{type(owner).__name__} holds modules, but got {type(value).__name__}.{fix}")
