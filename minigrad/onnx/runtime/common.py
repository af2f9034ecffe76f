"""What the runtime's functions share.

A function named after an operator takes that operator's inputs in order and its attributes as keywords, and the
importer reads the annotations below to know in which form to pass each.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from minigrad.autodiff.graph import value
from minigrad.backend.arrays import Array, asarray, beside, to_numpy, xp
from minigrad.core.module import Module, walk
from minigrad.core.operand import Operand
from minigrad.core.parameter import Owned
from minigrad.core.trees import leaves
from minigrad.errors import InputTypeError, MinigradError, ShapeError

Number: TypeAlias = Annotated[Any, "one Python number, or None if the input is left out"]
Numbers: TypeAlias = Annotated[Any, "a tuple of Python numbers, or None"]
Fixed: TypeAlias = Annotated[Any, "an array that is never trained"]
DType: TypeAlias = Annotated[Any, "an attribute that holds one of ONNX's element types"]


def receive(model: Module, inputs: Any, /, **expected: Sequence[Any] | None) -> Any:
    """Check a model's inputs, and move them to its device. Nothing is converted.

    Each keyword gives an input's dtype and then its axes: a size, or a name where any size will do.
    """
    several = len(expected) > 1
    if several and not (isinstance(inputs, tuple | list) and len(inputs) == len(expected)):
        got = f"{len(inputs)}" if isinstance(inputs, tuple | list) else f"one {type(inputs).__name__}"
        raise InputTypeError(f"The model takes a tuple of {len(expected)}, ({', '.join(expected)}), but got {got}.")
    given = zip(inputs if several else [inputs], expected.items(), strict=True)
    arrays = tuple(_placed(model, x) if spec is None else _checked(model, x, name, *spec) for x, (name, spec) in given)
    return arrays if several else arrays[0]


def checked(call: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """For `call`: inputs that pass `receive` may still not fit, such as a text longer than a table of positions."""

    @functools.wraps(call)
    def explained(model: Any, inputs: Any) -> Any:
        try:
            return call(model, inputs)
        except (IndexError, ValueError) as error:
            if isinstance(error, MinigradError):
                raise
            shapes = ", ".join(str(x.shape) for x in leaves(inputs) if hasattr(x, "shape"))
            raise ShapeError(f"The model cannot run on inputs of shape {shapes}: {error}") from error

    return explained


def _placed(model: Module, x: Any) -> Any:
    if isinstance(x, list | tuple):
        return [place(model, item) for item in x]
    return None if x is None else place(model, x)


def _checked(model: Module, x: Any, name: str, dtype: Any, *axes: Any) -> Any:
    if isinstance(x, tuple) and any(hasattr(item, "shape") for item in x):
        raise InputTypeError(f"The input {name} is one array, but got a tuple of {len(x)}.")
    x, dtype = place(model, x), np.dtype(dtype)
    # A model may have been turned into float64, and ids come in any width.
    if x.dtype != dtype and not (x.dtype.kind == dtype.kind and dtype.kind in "fi"):
        raise InputTypeError(f"The input {name} needs dtype {dtype}, but got {x.dtype}. Convert it with `astype`.")
    fits = len(axes) == x.ndim and all(isinstance(a, str) or a == b for a, b in zip(axes, x.shape, strict=True))
    if not fits and axes != (...,):
        raise ShapeError(
            f"The input {name} needs shape ({', '.join(map(str, axes))}), but got {x.shape}. "
            "A size that is a number was fixed when the model was exported."
        )
    return x


def place(model: Module, x: Any) -> Any:
    """`x` on the device of the model's arrays, or of the backend in force if it has none."""
    if isinstance(x, Operand):
        return x
    own = next((member.data for _, member in walk(model) if isinstance(member, Owned)), None)
    return asarray(x) if own is None else beside(x, own)


def numbers(x: Any) -> tuple[Any, ...]:
    """The entries of an array as Python numbers, for sizes, axes and the like. On a GPU this waits."""
    return tuple(host(x).reshape(-1).tolist())


def host(x: Any) -> Array:
    """The numbers of `x` on the host, off the tape."""
    return to_numpy(value(x))


def near(x: Any, like: Any, dtype: Any = None) -> Array:
    """A host array on the device of `like`."""
    return beside(np.asarray(x, dtype), value(like))


def library(x: Any) -> Any:
    """`xp` for Tensors and Parameters too."""
    return xp(value(x))


def along(vector: Any, axis: int, rank: int) -> Any:
    """A vector that broadcasts along one axis of an array of this rank."""
    return vector.reshape(vector.shape[0], *[1] * (rank - 1 - axis % rank))


def indices_along(x: Any, axis: int) -> Array:
    """0, 1, 2, ... along one axis of `x`, ready to broadcast against it."""
    return along(library(x).arange(x.shape[axis]), axis, x.ndim)
