"""How a kernel takes the place of a reference op."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from numpy import ndarray

from minigrad.backend.arrays import on_gpu
from minigrad.backend.choice import get_backend

P = ParamSpec("P")
R = TypeVar("R")

REFERENCES: dict[str, Callable[..., Any]] = {}
_ON_HOST = {"numpy": "numpy", "cpu": "cpu", "cuda": "cpu"}  # whose kernels a backend gives to host arrays


@functools.cache
def kernels(backend: str) -> dict[str, Callable[..., Any]]:
    """A backend's kernels by the name of the op that each replaces. Imported at first use."""
    return {} if backend == "numpy" else importlib.import_module(f"minigrad.kernels.{backend}").KERNELS


def _on_gpu(first: Any) -> bool:
    return on_gpu(first[0] if isinstance(first, list) and first else first)


def op(reference: Callable[P, R]) -> Callable[P, R]:
    """Mark a reference op that a kernel of the same name and signature may replace.

    The first argument, an array or a list of arrays, says which device the work is on. A kernel declines
    what it is not made for (float64, say) by returning `NotImplemented`, and then the reference runs.
    """
    name = reference.__name__
    REFERENCES[name] = reference

    @functools.wraps(reference)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        on_host = type(args[0]) is ndarray or not _on_gpu(args[0])
        kernel = kernels(_ON_HOST[get_backend()] if on_host else "cuda").get(name)
        if kernel is not None and (result := kernel(*args, **kwargs)) is not NotImplemented:
            return result
        return reference(*args, **kwargs)

    return dispatch
