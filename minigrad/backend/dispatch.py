"""How a kernel takes the place of a reference op."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from minigrad.backend.arrays import on_gpu
from minigrad.backend.choice import get_backend

P = ParamSpec("P")
R = TypeVar("R")

REFERENCES: dict[str, Callable[..., Any]] = {}


@functools.cache
def kernels(backend: str) -> dict[str, Callable[..., Any]]:
    """A backend's kernels by the name of the op that each replaces. Imported at first use."""
    return {} if backend == "numpy" else importlib.import_module(f"minigrad.kernels.{backend}").KERNELS


def op(reference: Callable[P, R]) -> Callable[P, R]:
    """Mark a reference op that a kernel of the same name and signature may replace.

    The first argument, an array or a list of arrays, says which device the work is on. A kernel declines
    what it is not made for (float64, say) by returning `NotImplemented`, and then the reference runs.
    """
    name = reference.__name__
    REFERENCES[name] = reference

    @functools.wraps(reference)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        first = args[0]
        if type(first) is not np.ndarray and on_gpu(first[0] if isinstance(first, list) and first else first):
            backend = "cuda"
        else:
            backend = "numpy" if get_backend() == "numpy" else "cpu"
        kernel = kernels(backend).get(name)
        result = NotImplemented if kernel is None else kernel(*args, **kwargs)
        return reference(*args, **kwargs) if result is NotImplemented else result

    return dispatch
