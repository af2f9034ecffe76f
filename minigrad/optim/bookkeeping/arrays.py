"""A dict of arrays in the place of a model."""

from types import MethodType
from typing import Any

import numpy as np

from minigrad import init
from minigrad.backend.arrays import on_gpu
from minigrad.core.module import Module
from minigrad.core.parameter import Parameter
from minigrad.core.trees import find, map_leaves
from minigrad.errors import InputTypeError, StateError


class ArrayModel(Module):
    """Has a Parameter for each array of a dict, at the same path. Its `data` is that very array, and no copy."""

    # An array may be named as these methods are, and unlike a method a property is not hidden by it.
    update = property(lambda self: MethodType(Module.update, self))
    parameters = property(lambda self: MethodType(Module.parameters, self))


def as_model(arrays: Any, grads: Any, known: Module | None) -> Module:
    """The module that stands for a dict of arrays. It is the `known` one if that stood for the same paths before."""
    if not isinstance(arrays, dict):
        raise InputTypeError(
            f"An optimizer steps a module or a dict of arrays, not a {type(arrays).__name__}: step(model, grads)."
        )
    if isinstance(grads, Module):
        raise InputTypeError("The model comes first: step(model, grads).")
    by_path = dict(find(arrays, object))
    _check(by_path)
    if isinstance(known, ArrayModel):
        model = known
    else:
        model = ArrayModel()
        named = {str(name): item for name, item in arrays.items()}
        vars(model).update(map_leaves(lambda _: Parameter(init=init.constant(0), shape=()), named))
    parameters = dict(find(vars(model), Parameter))
    if odd := parameters.keys() ^ by_path.keys():
        raise StateError(f"This optimizer belongs to the first dict that it met, and the two differ in {min(odd)!r}.")
    for path, parameter in parameters.items():
        parameter.data = by_path[path]
    return model


def _check(by_path: dict[str, Any]) -> None:
    seen: dict[int, str] = {}
    for path, array in by_path.items():
        is_array = on_gpu(array) or (isinstance(array, np.ndarray) and array.flags.writeable)
        if not is_array or array.dtype not in (np.float32, np.float64):
            got = f"holds {array.dtype}" if is_array else f"is a {type(array).__name__} that cannot be written to"
            raise InputTypeError(f"Arrays are stepped in place, as float32 or float64, but {path!r} {got}.")
        if seen.setdefault(id(array), path) != path:
            raise InputTypeError(f"{seen[id(array)]!r} and {path!r} are one array. Give it once, with one gradient.")
