"""Values as Python source. Whatever is not marked as `Code` is data, and text stays text."""

import math
from typing import Any

import numpy as np

from minigrad.onnx.importer.graph import is_native


class Code(str):
    """Source that a generator wrote, as opposed to text from the model."""


def literal(value: Any) -> Code:
    """Source for None, a number, text, a dtype, a small array, or a list or tuple of those."""
    match value:
        case Code():
            return value
        case None | bool() | int() | str():
            return Code(ascii(value))
        case float() if not math.isfinite(value):
            return Code({math.inf: "np.inf", -math.inf: "-np.inf"}.get(value, "np.nan"))
        case np.floating() if value.dtype == np.float32:
            return literal(float(str(value)))  # the shortest digits that give the same float32
        case float():
            return Code(repr(float(value)))
        case np.generic():
            return literal(value.item())
        case np.dtype():
            return Code(f"{'np' if is_native(value) else 'ml_dtypes'}.{value.name}")
        case np.ndarray():
            return Code(f"np.array({_nested(value)}, {literal(value.dtype)})")
        case tuple():
            return Code(f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})")
        case list():
            return Code(f"[{', '.join(map(literal, value))}]")
    raise TypeError(f"A {type(value).__name__} cannot be written as a literal.")


def is_short(shape: Any) -> bool:
    """Whether an array of this shape reads well as a literal."""
    return 0 < math.prod(shape) <= 8 or shape == (0,)


def _nested(array: Any) -> str:
    return f"[{', '.join(map(_nested, array))}]" if array.ndim else literal(array[()])
