"""Finding the kernels in `kernels/`, and the backend whose kernels suit a call."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

from minigrad.backend import cpu
from minigrad.backend.arrays import on_gpu


@functools.cache
def kernels(backend: str) -> dict[str, Callable[..., Any]]:
    """A backend's kernels by the name of the op that each replaces. Imported at first use."""
    return {} if backend == "numpy" else importlib.import_module(f"minigrad.kernels.{backend}").KERNELS


def backend_for(args: Sequence[Any], chosen: str) -> str:
    """`cuda` if the first array among `args` is on a GPU. Arrays on the host get the CPU's kernels, or none."""
    for arg in args:
        first = arg[0] if isinstance(arg, list) and arg else arg
        if hasattr(first, "dtype"):
            return "cuda" if on_gpu(first) else "numpy" if chosen == "numpy" else cpu.or_numpy()
    return chosen
