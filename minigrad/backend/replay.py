"""What `mg.compile` needs of the CPU's kernels: their launches, memory that stays in place, and one more kernel."""

import functools
import importlib
from collections.abc import Callable, Sequence
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

import minigrad.kernels.host as host
from minigrad.backend.kernels import kernels

Declined = host.Declined


class Stale(Exception):
    """A plan does not fit this call after all. It has changed nothing."""


@functools.cache
def _cpu(module: str) -> ModuleType:
    return importlib.import_module(f"minigrad.kernels.cpu.{module}")


def settings() -> Any:
    """What the launches of a kernel depend on, beside its arguments."""
    return host.threads, host.precision


def new_arena() -> Any:
    """Memory for plans that never run at the same time."""
    return _cpu("runtime.capture").Arena()


def captured(op: Any, args: Sequence[Any], arena: Any) -> tuple[Any, Any]:
    """An op's result, and the launches of its kernel. None for those if they do not hold all of its work."""
    kernel = op.kernels.get("cpu") or (op.in_library and kernels("cpu").get(op.name))
    if kernel:
        y, capture = _cpu("runtime.capture").run(kernel, args, arena)
        if y is not NotImplemented:
            return y, capture if capture.replayable and capture.launches else None
    return op.reference(*args), None


def thread_pool() -> Callable[[], Any]:
    """A function that gives the pool, which a fork or another number of threads replaces."""
    get_pool = _cpu("runtime.thread_pool").get_pool
    return lambda: get_pool(host.threads)


def serial_control() -> Any:
    """What a launch of one task takes in place of the pool's control block."""
    return _cpu("runtime.thread_pool").SERIAL.control


def fused_elementwise(chain: Any, *arrays: Any) -> Any:
    return _cpu("fused.assembler").fused_elementwise(chain, *arrays)


def repeated_update(update: Callable[[], Any]) -> Any:
    """Run an optimizer's fused step. Returns `f(rates, steps)` that launches it again on the same arrays, or None."""
    return _cpu("optimizers.parameters").repeatable(update)


def require_finite_on_cpu(loss: Any, grads: Sequence[Any]) -> Any:
    return _cpu("optimizers.steps").require_finite(loss, grads)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...]) -> Any:
    """An array without gaps, in memory that the kernels reuse once nothing refers to it."""
    return np.ndarray(shape, dtype, _cpu("runtime.memory").empty((-(-prod(shape) * dtype.itemsize // 4),)), 0, strides)
